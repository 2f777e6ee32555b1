"""The CPU or GPU that a run computes on."""

import contextlib
import functools
import re
from collections.abc import Iterator

import torch
from torch import Tensor

from okulo.core.errors import OkuloError, UsageError, warn


def find_device(name: str) -> str:
    """`auto` is CUDA if there is one that works, else the CPU. MPS is used only when asked for."""
    name = str(name).strip().lower()
    if name == "auto":
        if not torch.cuda.is_available():
            return "cpu"
        if fault := _fault_of("cuda"):
            warn(f"The GPU cannot be used, so this runs on the CPU. {fault}")
        return "cpu" if fault else "cuda"
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,3})?", name):
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or mps; got {name!r}.")
    kind, _, index = name.partition(":")
    count = {"cpu": 1, "mps": torch.backends.mps.is_available(), "cuda": torch.cuda.device_count()}[kind]
    if int(index or 0) >= count:
        raise UsageError(f"There is no device {name} for torch {torch.__version__} here. Use --device cpu.")
    if kind != "cpu" and (fault := _fault_of(name)):
        raise UsageError(f"torch {torch.__version__} cannot use {name}. {fault} Use --device cpu.")
    return name


@functools.cache
def _fault_of(name: str) -> str:
    """torch also counts a card for which the driver is too old, or for which its wheel has no kernels."""
    try:
        torch.ones(1, device=name).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"It says: {_first_line(error)}."
    return ""


def device_for(name: str, index: int) -> str:
    """Deal out the GPUs among workers or copies, unless one was named."""
    return f"cuda:{index % torch.cuda.device_count()}" if name == "cuda" else name


@contextlib.contextmanager
def using(device: torch.device) -> Iterator[None]:
    """It is the current one meanwhile. The caller gets back its own, and its generators as they were."""
    current = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    try:
        with current, generators_kept(device):
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise out_of_memory(error) from error
        raise


@contextlib.contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    states = generator_states(device)
    try:
        yield
    finally:
        restore_generators(states, device)


def seed_generators(seed: int, device: torch.device) -> None:
    """torch's own: the CPU's, and that of the device, which must be the current one."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def generator_states(device: torch.device) -> dict[str, Tensor]:
    """By their keys in a checkpoint."""
    states = {"torch_rng": torch.get_rng_state()}
    if device.type != "cpu":
        states[f"{device.type}_rng"] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_generators(states: dict[str, Tensor], device: torch.device) -> None:
    """If the run was on another kind of device, that of this one stays as it is."""
    torch.set_rng_state(states["torch_rng"])
    if (own := states.get(f"{device.type}_rng")) is not None:
        torch.get_device_module(device).set_rng_state(own, device)


def is_out_of_memory(error: BaseException) -> bool:
    """MPS and CUDA's own libraries report it as a plain RuntimeError."""
    is_said = isinstance(error, RuntimeError) and re.search(r"out of memory|_ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(is_said)


def out_of_memory(error: BaseException) -> OkuloError:
    return OkuloError(
        f"The GPU ran out of memory ({_first_line(error).partition('. GPU')[0]}). Any checkpoint is "
        "whole. Free the GPU or use --device cpu, and repeat this. A new run needs less with a lower "
        "--batch-size."
    )


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:200]
