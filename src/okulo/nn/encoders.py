"""Encoders: preprocessed observations to one flat vector of features."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.spectral_norm import SpectralNorm

from okulo.core.errors import UsageError, warn
from okulo.core.policy import Inputs
from okulo.core.spaces import SMALLEST_SCREEN
from okulo.core.trainer import CustomEncoder
from okulo.core.usercode import explain, with_traceback
from okulo.nn.hooks import inplace_unless_hooked, is_plain
from okulo.nn.preprocess import Preprocess
from okulo.nn.resnet import ResNet
from okulo.nn.small_resnet import SmallResNet


class Layer(NamedTuple):
    """A convolution and a ReLU, with or without 2x2 max-pooling."""

    channels: int
    kernel: int
    stride: int = 1
    padding: int = 0
    pooled: bool = False


_FIXED = {
    "atari": [Layer(32, 8, 4), Layer(64, 4, 2), Layer(64, 3)],  # Mnih et al., 2015
    "atari-small": [Layer(16, 8, 4), Layer(32, 4, 2)],  # Mnih et al., 2013
    "compact": [Layer(16, 4, 4), Layer(32, 3, 2, 1), Layer(64, 3, 2, 1)],
    "pooled": [Layer(16, 5, 1, 2, True), Layer(32, 3, 1, 1, True), Layer(64, 3, 1, 1, True)],
    "planes": [Layer(16, 2), Layer(32, 2), Layer(64, 2)],  # Vaezipoor et al., 2021
    "simple": [Layer(32, 5, 2, 2), Layer(32, 5, 2, 2)],  # Kaiser et al., 2020
    "grid": [Layer(16, 3)],  # Young and Tian, 2019
    "windows": [Layer(32, 5, 2, 2)],
    "wide": [Layer(64, 3, pooled=True), Layer(128, 3), Layer(128, 3, pooled=True)],  # Kuo et al., 2020
}
# The same layers, with as much padding as lets them see an image's last rows and columns.
_PADDED = {"padded": _FIXED["atari"], "padded-small": _FIXED["atari-small"]}
_PATCHES_A_SIDE = 7
_POINTS = 16
_SHARPNESS = 50
_LARGEST_FEATURE_MAP = 8
_VALUES_AT_ONCE = 1 << 22  # a CPU computes a larger first layer faster in pieces that stay in its cache


class Encoder(nn.Module):
    size: int
    """Length of the features."""
    cells = 1
    """If the features are those of one image, the places that they describe, one after another."""
    sides = (1, 1)
    """Likewise the rows and columns of those places, if they form a map."""
    is_identity = False
    """Whether it only hands on one vector."""
    at_once = 0
    """If not 0, a CPU learns fastest from so many inputs at a time, and many more might not fit in memory."""


def make_encoder(
    kind: str,
    preprocess: Preprocess,
    custom: CustomEncoder | None,
    steady: bool = False,
    strongest: bool = False,
    bfloat16: bool = False,
) -> Encoder:
    """A `steady` encoder computes the same in learning as in acting. With `strongest`, a CNN gives each
    channel's largest value over the image, and forgets where it was.
    """
    if (kind == "custom") != (custom is not None):
        raise UsageError("A custom encoder comes from Python: pass encoder=<your module> to each call.")
    if kind in ("gnn", "scatter"):
        raise UsageError(
            f"--encoder {kind} reads keypoints. Add --vision with a run of permakey or transporter."
        )
    if bfloat16 and (kind in ("custom", "mlp") or not preprocess.images):
        raise UsageError("--bfloat16 has no effect without images and a built-in CNN for them.")
    if custom is None:
        return _BuiltIn(kind, preprocess, strongest, bfloat16)
    return _Custom(custom, preprocess.shapes, steady)


class _BuiltIn(Encoder):
    """A CNN for each image, joined with the other parts as they are. The dense layers come after."""

    def __init__(self, kind: str, preprocess: Preprocess, strongest: bool, bfloat16: bool) -> None:
        super().__init__()
        self._bfloat16 = bfloat16
        if kind not in ("auto", "mlp") and not preprocess.images:
            raise UsageError(f"--encoder {kind} needs images, and this env observes none. Use auto or mlp.")
        images = [] if kind == "mlp" else preprocess.images
        self._names = list(preprocess.shapes)
        self._cnns = {name: _network(kind, preprocess.shapes[name], strongest) for name in images}
        self.at_once = min((x.at_once for x in self._cnns.values() if isinstance(x, ResNet)), default=0)
        self.cnns = nn.ModuleList(self._cnns.values())
        flat = [shape for name, shape in preprocess.shapes.items() if name not in images]
        self.size = sum(cnn.size for cnn in self._cnns.values()) + sum(map(math.prod, flat))
        self.is_identity = [len(shape) for shape in preprocess.shapes.values()] == [1]
        if len(images) == 1 and not flat:
            self.cells = self._cnns[images[0]].cells
            self.sides = self._cnns[images[0]].sides

    def forward(self, inputs: Inputs) -> Tensor:
        if self.is_identity:
            return inputs[self._names[0]]
        parts = [
            self._see(name, inputs[name]) if name in self._cnns else inputs[name].flatten(1)
            for name in self._names
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def _see(self, name: str, images: Tensor) -> Tensor:
        if not self._bfloat16:
            return self._cnns[name](images)
        with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
            return self._cnns[name](images).float()


def _network(kind: str, shape: tuple[int, ...], strongest: bool) -> "_CNN | _Points | ResNet | SmallResNet":
    if kind == "resnet-small":
        return SmallResNet(shape)
    if kind.startswith("resnet"):
        return ResNet(
            shape, pooled=strongest or kind == "resnet-pooled", width=4 if kind == "resnet-wide" else 1
        )
    return _Points(shape) if kind == "points" else _CNN(kind, shape, strongest)


class _CNN(nn.Module):
    def __init__(self, kind: str, shape: tuple[int, ...], strongest: bool) -> None:
        super().__init__()
        channels, height, width = shape
        if kind == "auto":
            kind = "atari" if min(height, width) >= SMALLEST_SCREEN else "cnn"
        self.layers = nn.Sequential()
        rows = height
        columns = width
        fitted = _patches if kind == "patches" else _fitted_layers
        layers = (_FIXED | _PADDED).get(kind) or fitted(max(height, width))
        for out, kernel, stride, padding, pooled in layers:
            sides = rows, columns
            down, across = (
                math.ceil((kernel - x) % stride / 2) if kind in _PADDED else padding for x in sides
            )
            padded = rows + 2 * down, columns + 2 * across
            rows, columns = (((x - kernel) // stride + 1) >> pooled for x in padded)
            if min(rows, columns) < 1:
                raise UsageError(f"Images of {height}x{width} are too small for --encoder {kind}. Use cnn.")
            self.layers.append(nn.Conv2d(channels, out, kernel, stride, (down, across)))
            # Pooling first gives the same result, and leaves the ReLU a quarter of the work.
            self.layers.extend([nn.MaxPool2d(2)] * pooled + [nn.ReLU(inplace=True)])
            channels = out
        self.sides = (1, 1) if strongest else (rows, columns)
        self.cells = math.prod(self.sides)
        self.size = channels * self.cells
        self._strongest = strongest
        self._is_single = len(layers) == 1
        self._at_once = max(
            1, _VALUES_AT_ONCE * layers[0].stride ** 2 // (layers[0].channels * height * width)
        )

    def forward(self, images: Tensor) -> Tensor:
        if not inplace_unless_hooked(self.layers):  # a hook must see every layer once, on the whole batch
            return self._layer_by_layer(images)
        if not torch.compiler.is_exporting() and len(images) > self._at_once and images.is_cpu:
            return torch.cat([self._features(piece) for piece in images.split(self._at_once)])
        return self._features(images)

    def _features(self, images: Tensor) -> Tensor:
        if self._strongest and self._is_single:
            return strongest_responses(cast(nn.Conv2d, self.layers[0]), images).relu()
        return self._layer_by_layer(images)

    def _layer_by_layer(self, images: Tensor) -> Tensor:
        maps = self.layers(images).permute(0, 2, 3, 1)  # in memory order, which needs no copy
        return maps.amax((1, 2)) if self._strongest else maps.flatten(1)


class _Points(nn.Module):
    """Where each of some learned colours is: a spatial softmax (Levine et al., 2016) over 2x2 blocks.

    The features are every colour's x and then every colour's y, in -1..1. They suit pictures of a few things
    that move freely, where a dense layer would have to learn each place apart.
    """

    cells = 2
    sides = (1, 1)
    size = 2 * _POINTS
    places: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, height, width = shape
        # The corners of the colour cube, and of one inside it. Random filters all drift to the same thing.
        numbers = torch.arange(_POINTS)[:, None]
        signs = 2.0 * (numbers >> torch.arange(channels) % 3 & 1) - 1
        self.colours = nn.Parameter(0.5 + signs * torch.where(numbers < 8, 0.5, 0.3))
        down, across = (torch.linspace(-1, 1, side // 2) for side in (height, width))
        self.register_buffer("places", torch.cartesian_prod(down, across).flip(1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = F.avg_pool2d(images, 2).flatten(2).contiguous()
        # -|pixel - colour|^2, without the term that is the same for every pixel
        colours = (2 * _SHARPNESS * self.colours).expand(len(pixels), -1, -1)
        nearness = torch.baddbmm(pixels.square().sum(1, keepdim=True), colours, pixels, beta=-_SHARPNESS)
        return (nearness.softmax(2) @ self.places).transpose(1, 2).flatten(1)


def strongest_responses(convolution: nn.Conv2d, images: Tensor) -> Tensor:
    """convolution(images).amax((2, 3)), with a backward pass through the winning windows alone."""
    if not is_plain(convolution, nn.Conv2d):
        return convolution(images).amax((2, 3))
    with torch.no_grad():
        maps = convolution(images)
        largest, places = F.max_pool2d_with_indices(maps, maps.shape[2:])
    if not torch.is_grad_enabled():
        return largest.flatten(1)
    size = convolution.kernel_size[0]
    stride = convolution.stride[0]
    padding = int(convolution.padding[0])
    pixels = images.permute(0, 2, 3, 1)
    pixels = F.pad(pixels, (0, 0, *[padding] * 4)) if padding else pixels
    # Windows of the pixels' numbers. Those of the pixels would need a gradient as large as all windows.
    numbers = torch.arange(pixels.shape[:3].numel(), device=images.device).view(pixels.shape[:3])
    rows = torch.arange(len(images), device=images.device)[:, None]
    places = places.flatten(1)
    windows = numbers.unfold(1, size, stride).unfold(2, size, stride)
    chosen = windows[rows, places // maps.shape[3], places % maps.shape[3]]
    winners = pixels.flatten(0, 2).index_select(0, chosen.flatten()).unflatten(0, chosen.shape)
    return (winners * convolution.weight.permute(0, 2, 3, 1)).sum((2, 3, 4)) + cast(Tensor, convolution.bias)


def _patches(side: int) -> list[Layer]:
    """One layer whose windows do not overlap: all that a picture made of 7x7 tiles needs."""
    patch = math.ceil(side / _PATCHES_A_SIDE)
    return [Layer(16, patch, patch, math.ceil(-side % patch / 2))]


def _fitted_layers(side: int) -> list[Layer]:
    """Halve the image until its longer side is small. Padding keeps every pixel in view at any size."""
    halvings = max(0, math.ceil(math.log2(side / _LARGEST_FEATURE_MAP)))
    layers = [Layer(min(16 << depth, 64), 3, 2, 1) for depth in range(halvings)]
    # A grid's cells would be blurred by a first stride.
    return layers if halvings > 1 else [Layer(16, 3, 1, 1), *(x._replace(channels=32) for x in layers)]


_PowerIteration = tuple[nn.Module, Callable[[], object]]


def _power_iterations(layer: nn.Module) -> Iterator[_PowerIteration]:
    """For each of torch's two kinds of spectral norm: a call that iterates while that module is training."""
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            yield layer, functools.partial(hook, layer, ())
    if isinstance(layer, parametrize.ParametrizationList):
        for step in layer:
            if hasattr(step, "n_power_iterations"):
                yield step, layer


class _Custom(Encoder):
    """The user's module. It gets a tensor, or a dict of them if the observation has several parts.

    Its layers are in training mode only while a gradient is recorded, and only if they were handed over so.
    If `steady` they never are, and a spectral norm does its power iteration after each optimiser step.
    """

    def __init__(self, custom: CustomEncoder, shapes: dict[str, tuple[int, ...]], steady: bool) -> None:
        super().__init__()
        shape = shapes if len(shapes) > 1 else next(iter(shapes.values()))
        try:
            module = custom if isinstance(custom, nn.Module) or not callable(custom) else custom(shape)
        except Exception as error:
            raise with_traceback(UsageError(f"Cannot make the encoder: {explain(error)}."), error) from error
        if not isinstance(module, nn.Module):
            raise UsageError(f"The encoder must be a torch Module; got {type(module).__name__}.")
        self.module = copy.deepcopy(module).cpu()  # actor, critic and target each need their own weights
        self._training = [layer for layer in self.module.modules() if layer.training]
        self._spectral_norms: list[_PowerIteration] = []
        if steady:
            self._spectral_norms = [x for layer in self._training for x in _power_iterations(layer)]
            if any(word in type(x).__name__ for x in self._training for word in ("Dropout", "BatchNorm")):
                warn(
                    "The encoder's dropout and batch norm stay in evaluation mode, because a policy "
                    "gradient must learn from the same policy that acted."
                )
            self._training = []
        self.module.eval()
        try:
            with torch.no_grad():
                features = self({name: torch.zeros(2, *size) for name, size in shapes.items()})
        except Exception as error:
            refusal = UsageError(f"The encoder failed on a batch of inputs of shape {shape}: {error}")
            raise with_traceback(refusal, error) from error
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise UsageError(f"The encoder must return [batch, features]; for a batch of 2 it gave {got}.")
        self.size = features.shape[1]

    @torch.no_grad()
    def after_optimizer_step(self) -> None:
        """Only the step changes the policy, so the first minibatch meets exactly the one that acted."""
        for layer, compute_weight in self._spectral_norms:
            layer.train()
            compute_weight()
            layer.eval()

    def forward(self, inputs: Inputs) -> Tensor:
        for layer in self._training:
            layer.training = torch.is_grad_enabled()
        # Plain layout, so that the module may call `view`.
        plain = {name: part.contiguous() for name, part in inputs.items()}
        return self.module(plain if len(plain) > 1 else next(iter(plain.values())))
