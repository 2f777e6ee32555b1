"""Settings of the methods that find keypoints."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from okulo.core.settings.agents import PolicyGradientSettings
from okulo.core.settings.base import Settings, setting
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.settings.run import EvalSettings, OtherBars
from okulo.core.settings.values import AnyCase, CheckpointName, Count, Number, RunPath, Seeds, Sizes

_FOR_PLAYING = ("frame_stack", "clip_rewards")
_VISION = ("vision", True)


class VisionSettings(OptimizerSettings):
    optimizer_eps: Number = OptimizerSettings.with_default("optimizer_eps", 1e-8)
    max_grad_norm: Number = OptimizerSettings.with_default("max_grad_norm", 0.0)
    keypoints: Count = setting(8, "keypoints in each frame", ge=1, le=256)
    frames: Count = setting(10_000, "frames of the env to record; a fifth is held out", ge=3, le=10**7)
    policy: RunPath = setting(
        "", "a run whose policy plays for the recording, instead of chance", pretrained=True
    )
    epsilon: Number = setting(0.1, "chance of a random action", needs=("policy", True), ge=0, le=1)
    grayscale: bool = setting(False, "see grey rather than colour", of_env=True)
    screen_size: Count = setting(
        84, "frames are shrunk to this longer side; 0 keeps their size", of_env=True, ge=0, le=512
    )
    batch_size: Count = setting(16, "frames, or pairs of them, in an update", live=True, ge=1, le=10**4)
    patience: Count = setting(10, "stop after so many evaluations without gain; 0: never", ge=0)
    network: Annotated[Literal["small", "paper"], AnyCase] = setting("small", "the layers: small or paper")
    head: Annotated[Literal["joint", "marginal"], AnyCase] = setting(
        "joint", "joint: one softmax over a keypoint's map; marginal: one for each axis"
    )
    keypoint_std: Number = setting(
        0.1, "width of the blob around a keypoint, in half frames", ge=0.001, le=10
    )

    def why_idle(self, name: str) -> str | None:
        return "on a method that does not play" if name in _FOR_PLAYING else super().why_idle(name)


class TransporterSettings(VisionSettings):
    """Transporter"""


class PermaKeySettings(VisionSettings):
    """PermaKey"""

    readout: Annotated[Literal["peaks", "pointnet"], AnyCase] = setting(
        "peaks", "from error map to keypoints: its peaks, or pointnet, which keeps them in order"
    )
    centre_peaks: bool = setting(
        True, "move each peak to the centre of what stands out there", needs=("readout", "peaks")
    )
    pointnet_starts: Number = setting(
        0.25,
        "share of the run after which PointNet learns in the predictors' place; 0: beside them",
        live=True,
        needs=("readout", "pointnet"),
        ge=0,
        lt=1,
    )
    pointnet_peak: Number = setting(
        2.5,
        "scale PointNet's target to this height; 0: as it is",
        needs=("readout", "pointnet"),
        ge=0,
        le=100,
    )
    layers: Seeds = setting((0, 1), "the encoder's layers that are predicted", min_length=1, max_length=4)
    patch_sizes: Sizes = setting((2, 2), "side of the cells of each of them", min_length=1, max_length=4)
    cells: Count = setting(
        128, "cells of each frame and layer that an update learns; 0: all", live=True, ge=0
    )
    decoder: Annotated[Literal["none", "conv", "deconv"], AnyCase] = setting(
        "none", "train the encoder as a VAE with this decoder, conv or deconv; none leaves it random"
    )
    vae_loss: Annotated[Literal["paper", "calibrated"], AnyCase] = setting(
        "paper",
        "paper, which collapses on small objects, or calibrated, which weighs the pixels by their error",
    )
    latent_size: Count = setting(32, "size of the VAE's code", ge=1, le=4096)
    kl_weight: Number = setting(1.0, "weight of the VAE's KL term", live=True, ge=0)

    @model_validator(mode="after")
    def _layers_exist(self) -> Self:
        depth = 4 if self.network == "paper" else 2
        if list(self.layers) != sorted(set(self.layers)) or self.layers[-1] >= depth:
            raise ValueError(
                f"--layers must rise from 0 to at most {depth - 1} with --network {self.network}."
            )
        if len(self.patch_sizes) != len(self.layers) or max(self.patch_sizes) > 8:
            raise ValueError(
                f"--patch-sizes needs a size up to 8 for each of the {len(self.layers)} --layers."
            )
        return self

    def why_idle(self, name: str) -> str | None:
        if name in ("head", "keypoint_std") and self.readout != "pointnet":
            return "without --readout pointnet"
        if name in ("vae_loss", "latent_size", "kl_weight") and self.decoder == "none":
            return "without --decoder conv or deconv"
        return super().why_idle(name)


class KeypointAgentSettings(Settings):
    """What an agent that can play from keypoints has."""

    vision: RunPath = setting(
        "",
        "a run of permakey or transporter, or RUN@STEP: play from its keypoints, by gnn, cnn or scatter",
        pretrained=True,
        of_network=True,
    )
    keypoint_std: Number = setting(
        0.15, "width of the blob around a keypoint, in half frames", needs=_VISION, ge=0.001, le=10
    )
    mask_threshold: Number = setting(
        0.2, "features count where that blob is at least this high", needs=_VISION, gt=0, le=1
    )
    keypoint_channels: Count = setting(
        32, "channels of the convolutions, or length of the gnn's position code", needs=_VISION, ge=1, le=1024
    )
    graph_rounds: Count = setting(1, "rounds of messages", needs=("encoder", "gnn"), ge=1, le=100)
    batch_norm: bool = setting(False, "batch norm in the encoder of keypoints", needs=_VISION)

    def why_idle(self, name: str) -> str | None:
        if name in ("batch_norm", "keypoint_channels") and getattr(self, "encoder", "") == "custom":
            return "on an encoder from Python"
        if name == "batch_norm" and isinstance(self, PolicyGradientSettings):
            return "on a policy gradient, which must learn from the same policy that acted"
        return super().why_idle(name)


class ShowSettings(Settings):
    """What is shown"""

    frames: Count = setting(
        0, "how many; 0: all of an input or 300 of play, of which a .png shows 6", ge=0, le=10**7
    )
    seed: Count = setting(0, "seed of the play", ge=0)
    checkpoint: CheckpointName = EvalSettings.with_default("checkpoint", "best")
    bars: OtherBars = EvalSettings.with_default("bars", "")


class LabelSettings(Settings):
    """Evaluation of a run with keypoints"""

    labels: RunPath = setting("", "an .npz file of frames and true centres, to score the keypoints on")
