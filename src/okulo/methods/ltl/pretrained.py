"""Take a task encoder or a grounder from another run."""

from collections.abc import Sequence

from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.trainer import Context, Pretrained
from okulo.methods.ltl.policy import InstructedPolicy, LTLPolicy
from okulo.methods.ltl.settings import GRAPH_SETTINGS, LTLSettings, TaskSettings


def load_parts(policy: InstructedPolicy, settings: TaskSettings, context: Context) -> Pretrained | None:
    """Returns the grounder's source, if any. A run that resumes has the parts in its checkpoint."""
    pretrained = {} if context.resuming else context.pretrained()
    spaces = policy.spaces
    if (source := pretrained.get("grounder_from")) and settings.has_grounder:
        differences = _differences(
            source, settings, ("grounder_encoder", "grounder_pool", "grounder_sizes", "overlap")
        )
        if (source.spaces.parts, source.spaces.propositions) != (spaces.parts, spaces.propositions):
            differences.insert(0, f"it is for {source.spaces}, and this env has {spaces}")
        _load(policy, "grounder", source, "grounder", differences)
    source = pretrained.get("task_encoder_from")
    if source and isinstance(settings, LTLSettings) and settings.reads_formulas:
        is_graph = settings.task_encoder in ("rgcn", "gcn")
        differences = _differences(source, settings, ("task_encoder", *GRAPH_SETTINGS * is_graph))
        if (known := len(source.spaces.propositions)) < len(spaces.propositions):
            differences.append(f"it knows {known} propositions, and this env has {len(spaces.propositions)}")
        _load(policy, "network.task_encoder", source, "task encoder", differences, inner="encoder.")
        if isinstance(policy, LTLPolicy) and policy.met:
            policy.met.inherit(source.weights.get("met._extra_state"))
    return pretrained.get("grounder_from")


def _differences(source: Pretrained, settings: TaskSettings, names: Sequence[str]) -> list[str]:
    pairs = {name: (source.settings.get(name), getattr(settings, name)) for name in names}
    return [f"its {flag(name)} is {old}, not {new}" for name, (old, new) in pairs.items() if old != new]


def _load(
    policy: InstructedPolicy,
    path: str,
    source: Pretrained,
    part: str,
    differences: list[str],
    inner: str = "",
) -> None:
    names = [name for name in source.weights if name.startswith(f"{path}.{inner}")]
    if not names:
        raise UsageError(f"{source.run} has no {part} to take.")
    if differences:
        raise UsageError(f"The {part} of {source.run} does not fit: {'; '.join(differences)}.")
    try:
        policy.get_submodule(path).load_state_dict(
            {x.removeprefix(f"{path}."): source.weights[x] for x in names}
        )
    except RuntimeError as error:
        raise UsageError(f"The {part} of {source.run} does not fit its own config.toml.") from error
