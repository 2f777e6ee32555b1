"""Whether a fast path may bypass a module's call."""

import operator

from torch import nn
from torch.nn.modules import module as torch_module

# torch has no public way to ask for hooks. It changes these tables in place.
_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
GLOBAL_HOOKS = [getattr(torch_module, f"_global{name}") for name in _HOOK_TABLES]
hook_tables = operator.attrgetter(*_HOOK_TABLES)


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module does more than its `forward`. If so, a fast path must not bypass it."""
    # By name, since `torch.export` cannot trace `hook_tables`.
    forward = module._forward_pre_hooks or module._forward_hooks
    return bool(forward or module._backward_pre_hooks or module._backward_hooks) or any(GLOBAL_HOOKS)


def is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a fast path may use the layer's weights and not call it. A parametrization changes its type."""
    return type(layer) is kind and not has_hooks(layer)


def inplace_unless_hooked(network: nn.Module) -> bool:
    """Set and return `inplace` of the layers that have it. A hook may keep the tensors that it sees."""
    layers = list(network.modules())
    inplace = not any(map(has_hooks, layers))
    for layer in layers:
        if vars(layer).get("inplace", inplace) != inplace:
            vars(layer)["inplace"] = inplace
    return inplace
