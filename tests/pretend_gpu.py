"""A GPU that the CPU pretends to be, to catch faults of devices where there is none.

Each storage is marked as being on the host or on the device. What CUDA or MPS would refuse raises
`DeviceFault`. Each transfer to the host, which would wait for the device, is counted.
"""

import contextlib
import functools
import sys
import weakref
from collections import Counter
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from okulo.core import devices, machine

_UNTOUCHED = {
    "_parse_to",
    "device",
    "__set__",
    "untyped_storage",
    "__len__",
    "size",
    "dim",
    "numel",
    "data_ptr",
}
_TAKES_BOTH = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "__deepcopy__"}
_TAKES_HOST_LENGTHS = {"_pack_padded_sequence", "gru", "lstm"}
_READS = {"item", "__float__", "__int__", "__index__", "__bool__", "tolist", "nonzero", "equal", "unique"}
_DRAWS = {"dropout", "dropout2d", "rand_like", "randn_like"}
_ON_DEVICE = weakref.WeakSet()  # for all tests, since okulo caches some constant tensors


class DeviceFault(BaseException):
    """It is no Exception, so that no handler can take it for something else."""


def _tensors(nest):
    if isinstance(nest, list | tuple):
        return [tensor for part in nest for tensor in _tensors(part)]
    return [nest] if isinstance(nest, Tensor) else []


def _caller():
    frame = sys._getframe()
    while frame.f_back and not frame.f_globals["__name__"].startswith("okulo."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}"


class PretendGPU(TorchFunctionMode):
    def __init__(self, kind, free_bytes=8 << 30):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.transfers = Counter()
        """To the host, by the line that asked."""
        self.generator = torch.Generator().manual_seed(torch.Generator().seed())
        self.free_bytes = free_bytes
        """No single result may be larger."""
        self.current = None

    def holds(self, tensor):
        return tensor.untyped_storage() in _ON_DEVICE

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._property(function, arguments[0])
        if name in _UNTOUCHED:
            return function(*arguments, **options)
        to_device = None
        if options.get("device") is not None:
            to_device, options["device"] = torch.device(options["device"]).type != "cpu", "cpu"
        if name in ("to", "cpu"):
            return self._moved(function, list(arguments), options, False if name == "cpu" else to_device)
        given = _tensors([arguments, list(options.values())])
        uses_device = any(map(self.holds, given))
        if uses_device:
            self._check(name, arguments, given)
        with self._own_generator() if uses_device and name in _DRAWS else contextlib.nullcontext():
            result = function(*arguments, **options)
        if name in ("as_tensor", "tensor") and to_device and not uses_device:
            result = result.clone()  # or it would share the memory of an array on the host
        if to_device or (to_device is None and uses_device):
            known = {id(x.untyped_storage()) for x in given}
            for tensor in _tensors(result[0] if name == "_pack_padded_sequence" else result):
                if id(tensor.untyped_storage()) not in known:
                    self._take(tensor)
        return result

    def _property(self, function, tensor):
        name = getattr(function.__self__, "__name__", "")
        own = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return own[name] if name in own and self.holds(tensor) else function(tensor)

    def _moved(self, function, arguments, options, to_device):
        source = arguments[0]
        if len(arguments) > 1 and isinstance(arguments[1], str | torch.device):
            to_device, arguments[1] = torch.device(arguments[1]).type != "cpu", "cpu"
        elif len(arguments) > 1 and isinstance(arguments[1], Tensor):
            to_device = self.holds(arguments[1])
        to_device = self.holds(source) if to_device is None else to_device
        result = function(*arguments, **options)
        if to_device != self.holds(source):
            result = result.clone()
            self.transfers.update([] if to_device else [_caller()])
        return self._take(result) if to_device else result

    def _check(self, name, arguments, given):
        if name in ("numpy", "__array__"):
            raise DeviceFault(f"{_caller()} reads a tensor on the device as an array.")
        is_indexing = name in ("__getitem__", "__setitem__") and self.holds(arguments[0])
        is_masking = is_indexing and any(
            x.dtype == torch.bool and self.holds(x) for x in _tensors(arguments[1])
        )
        if name in _READS or is_masking or (name == "copy_" and not self.holds(arguments[0])):
            self.transfers[_caller()] += 1
        on_host = [x for x in given if x.dim() and not self.holds(x)]
        if name in _TAKES_HOST_LENGTHS:
            on_host = [x for x in on_host if x.is_floating_point()]
        if on_host and name not in _TAKES_BOTH and not is_indexing:
            raise DeviceFault(f"{_caller()} gives {name} tensors of both the host and the device.")

    def _take(self, tensor):
        if tensor.dtype == torch.float64:
            raise DeviceFault(f"{_caller()} makes doubles, which MPS lacks.")
        if tensor.untyped_storage().nbytes() > self.free_bytes:
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a capacity"
            )
        _ON_DEVICE.add(tensor.untyped_storage())
        return tensor

    @contextlib.contextmanager
    def _own_generator(self):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())

    @contextlib.contextmanager
    def _as_current(self, device):
        before, self.current = self.current, device
        try:
            yield
        finally:
            self.current = before

    @contextlib.contextmanager
    def installed(self, monkeypatch):
        """With the functions by which okulo asks torch about a device."""
        module = SimpleNamespace(
            manual_seed=self.generator.manual_seed,
            get_rng_state=lambda device: self.generator.get_state(),
            set_rng_state=lambda state, device: self.generator.set_state(state),
        )
        prepare_thread = machine.prepare_thread
        with monkeypatch.context() as patch:
            # A mode holds for one thread.
            patch.setattr(machine, "prepare_thread", lambda: (prepare_thread(), self.__enter__()))
            patch.setattr(devices, "_fault_of", functools.cache(devices._fault_of.__wrapped__))
            patch.setattr(torch, "get_device_module", lambda device: module)
            patch.setattr(torch.backends.mps, "is_available", lambda: self.device.type == "mps")
            patch.setattr(torch.cuda, "device_count", lambda: int(self.device.type == "cuda"))
            patch.setattr(torch.cuda, "device", self._as_current)
            patch.setattr(torch.cuda, "mem_get_info", lambda device: (self.free_bytes, self.free_bytes))
            patch.setattr(torch.cuda, "_lazy_init", lambda: None)
            patch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda rnn: None)
            with self:
                yield self
