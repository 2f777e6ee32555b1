"""`export`: trace a run's policy, see that onnxruntime can run it, and write it."""

import contextlib
import importlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import torch

from okulo.config import trust
from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.core.registry import built_in_methods
from okulo.core.settings.base import flag
from okulo.core.spec import MethodSpec, resolve
from okulo.core.trainer import CustomEncoder
from okulo.envs import registry, statistics
from okulo.evaluation import saved
from okulo.exporting.actor import Actor
from okulo.storage import folder, loading
from okulo.storage.files import write_durably
from okulo.storage.folder import PathLike
from okulo.storage.outputs import output_path
from okulo.version import __version__

OPSET = 18
_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def export(
    run: PathLike,
    out: PathLike,
    *,
    checkpoint: int | str = "best",
    encoder: CustomEncoder | None = None,
    method: str | MethodSpec | None = None,
    **options: Any,
) -> tuple[list[str], list[str]]:
    """Write a run's greedy policy as ONNX. Returns the names of its inputs and outputs.

    It takes a batch of observations as the env gives them. A policy with an LSTM or a stack of frames also
    takes `state`, which is zeros at an episode's start and then its own output `next_state`.

    Args:
        run: The run's folder.
        out: An .onnx file.
        checkpoint: `best`, `last`, or the step of one that the run has kept.
        encoder: The encoder that the run was given from Python, if any.
        method: The run's own method, if it is yours and the run cannot find it: `module:NAME`, or its spec.
        options: Those of the run's method, such as the `task` that the graph is to follow.
    """
    target = output_path(out, "--out", (".onnx",))
    saved.name_method(run, method)
    path, config = folder.single(run)
    options = {name: value for name, value in options.items() if value is not None}
    if not config.method.has_policy:
        raise UsageError(f"Cannot export {path}: {config.method.name} learns to see, and has no policy.")
    for name in options.keys() - config.method.export_settings.model_fields.keys():
        owners = " and ".join(
            x.name for x in built_in_methods().values() if name in x.export_settings.model_fields
        )
        reason = f"is for runs of {owners}; this one is of {config.method.name}" if owners else "is no option"
        raise UsageError(f"Cannot export {path}. {flag(name)} {reason}.")
    policy = saved.stored_policy(run, checkpoint, encoder=encoder)
    normalizer = statistics.normalizer_of(policy.wrapper_statistics)
    if (shaping := policy.wrapper_statistics.get("shaping")) and not normalizer:
        raise UsageError(
            f"Cannot export {path}. Its policy needs the statistics of the wrapper {shaping[0]}, and a "
            "graph can hold only those of one NormalizeObservation with at most a clipping outside it."
        )
    try:
        exported = resolve(loading.method_of(config).export)(policy, **options)
    except UsageError as error:
        raise UsageError(f"Cannot export {path}. {error}") from None
    sees_screen = config.atari and any(part.from_screen for part in policy.spaces.parts.values())
    actor = Actor(exported, policy.spaces, _screen(config) if sees_screen else None, normalizer)
    actor.eval().requires_grad_(False)
    _check_packages()
    about = {"okulo": __version__, "method": config.method.name, "env": config.env, **options}
    about["propositions"] = " ".join(policy.spaces.propositions)
    try:
        with _quiet(), torch.no_grad():  # which keeps a user's dropout off
            model = _traced(actor, {name: text for name, text in about.items() if text})
            _try_out(model, actor)
    except Exception as error:  # the exporter raises many kinds
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(f"Cannot export {path}: ONNX cannot express its network ({reason}).") from error
    write_durably(target, model)
    return list(actor.examples), actor.outputs


def _check_packages() -> None:
    for name in _PACKAGES:
        try:
            importlib.import_module(name)
        except ImportError:
            raise UsageError(
                f"Exporting needs okulo's extra `onnx`. Run: pip install {' '.join(_PACKAGES)}"
            ) from None


def _screen(config: Config) -> tuple[int, ...]:
    """Games differ in its height."""
    trust.check(config.env)
    spec = registry.find(config.env)
    ale_py = importlib.import_module("ale_py")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    with contextlib.closing(gymnasium.make(spec, obs_type="rgb")) as game:
        return tuple(game.observation_space.shape or ())


def _traced(actor: Actor, about: dict[str, str]) -> bytes:
    tensors = tuple(map(torch.from_numpy, actor.examples.values()))
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in tensors),)
    # Strict, since otherwise `len` of a batch would fix its size.
    program = torch.export.export(actor, tensors, dynamic_shapes=shapes, strict=True)
    options: dict[str, Any] = {"input_names": list(actor.examples), "output_names": actor.outputs}
    converted = torch.onnx.export(program, **options, opset_version=OPSET, verbose=False)
    assert converted
    converted.rename_axes({converted.model.graph.inputs[0].shape[0]: "batch"})  # type: ignore[dict-item,index]
    converted.model.metadata_props.update(about)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return converted.model_proto.SerializeToString()


def _try_out(model: bytes, actor: Actor) -> None:
    """On a batch of another size than the trace had."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.run(None, {name: np.concatenate([x, x[:1]]) for name, x in actor.examples.items()})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks about its own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
