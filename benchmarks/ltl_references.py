"""What a policy is compared with, on the very tasks and maps of `okulo eval`: search, and a random walk."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from okulo.core import seeding
from okulo.core.envs import Episode
from okulo.core.evaluator import EvalSpec
from okulo.envs import registry
from okulo.envs.worlds.play import WorldEnvs, make_world
from okulo.envs.worlds.world import World
from okulo.evaluation.saved import fresh_seed
from okulo.methods.ltl.cycles import Cycle
from okulo.methods.ltl.formula import FALSE, TRUE, Formula, progress
from okulo.methods.ltl.grounding.walks import RandomWalks
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task import Task
from okulo.methods.ltl.task_sets import source_of

MOST_ENVS = EvalSpec().most_envs


def shortest(
    world: World, layout: np.ndarray, start: int, task: Formula, width: int
) -> tuple[int | None, bool]:
    """The fewest steps that finish a task, by breadth-first search, and whether that is exact.

    A frontier wider than `width` keeps its smallest formulas, and the result is then only a bound.
    """
    places, actions = world.everywhere(), np.arange(world.spaces()[1].n)
    moves = [world.move(np.full_like(actions, place), actions).tolist() for place in places]
    symbols = world.symbols(np.stack([layout] * len(places)), places).tolist()
    frontier, seen, is_exact = [(start, task)], {(start, task)}, True
    for steps in range(1, world.max_steps + 1):
        reached = dict.fromkeys(
            (to, progress(f, symbols[to])) for place, f in frontier for to in moves[place]
        )
        if any(f is TRUE for _, f in reached):
            return steps, is_exact
        frontier = [state for state in reached if state not in seen and state[1] is not FALSE]
        if len(frontier) > width:
            frontier, is_exact = sorted(frontier, key=lambda state: len(state[1].code))[:width], False
        seen.update(frontier)
    return None, is_exact


def most_cycles(world: World, layout: np.ndarray, start: int, task: Task) -> int:
    """In one episode without a violation, by dynamic programming over places and the task's states."""
    places, actions = world.everywhere(), np.arange(world.spaces()[1].n)
    moves = [world.move(np.full_like(actions, place), actions).tolist() for place in places]
    symbols = world.symbols(np.stack([layout] * len(places)), places).tolist()
    advance = functools.cache(task.advance)
    best = {(start, task.start): 0}
    for _ in range(world.max_steps):
        reached: dict[tuple[int, Cycle], int] = {}
        for (place, state), count in best.items():
            for to in moves[place]:
                if isinstance(after := advance(state, symbols[to]), Cycle):
                    key = to, Cycle(after.remaining, after.goal)
                    reached[key] = max(reached.get(key, 0), count + after.completed)
        best = reached
    return max(best.values(), default=0)


def episodes_of(
    env: str, tasks: str, count: int, seed: int = 0
) -> Iterator[tuple[World, np.ndarray, int, Task]]:
    """The world, and each episode's layout, start and task."""
    worlds, reward_wrapper = _referee(env, tasks, 1.0, seed)
    for _ in range(count // MOST_ENVS):
        rows = zip(worlds.layouts.copy(), worlds.positions.tolist(), reward_wrapper.tasks, strict=True)
        yield from ((worlds.world, *row) for row in list(rows))
        reward_wrapper.restart(np.ones(MOST_ENVS, bool))


def optimum(env: str, tasks: str, episodes: int, gamma: float, width: int) -> dict[str, Any]:
    """`lengths` has each episode's fewest steps, or 0."""
    problems = list(episodes_of(env, tasks, episodes))
    if problems[0][-1].is_endless:
        return {"cycles": statistics.fmean(most_cycles(*problem) for problem in problems)}
    results = [shortest(*problem, task.formula, width) for *problem, task in problems]
    return {
        "success_rate": statistics.fmean(steps is not None for steps, _ in results),
        "discounted_return": statistics.fmean(gamma ** (steps - 1) if steps else 0 for steps, _ in results),
        "exact": statistics.fmean(is_exact for _, is_exact in results),
        "lengths": [steps or 0 for steps, _ in results],
    }


def random_walk(
    env: str, tasks: str, episodes: int, gamma: float, seed: int = 0, hold: int = 1
) -> dict[str, float]:
    worlds, reward_wrapper = _referee(env, tasks, gamma, seed)
    walker, quota = (
        RandomWalks(worlds.spaces.actions, MOST_ENVS, np.random.default_rng(seed)),
        episodes // MOST_ENVS,
    )
    by_env: dict[int, list[Episode]] = defaultdict(list)
    while any(len(by_env[index]) < quota for index in range(MOST_ENVS)):
        for episode in reward_wrapper.step(walker.act(hold)).episodes:
            by_env[episode.env].append(episode)
    rows = [episode.measures for share in by_env.values() for episode in share[:quota]]
    return {name: statistics.fmean(row[name] for row in rows) for name in rows[0]}


def _referee(env: str, tasks: str, gamma: float, seed: int) -> tuple[WorldEnvs, LTLRewardWrapper]:
    seed = fresh_seed(seed)
    worlds = WorldEnvs(make_world(**registry.find(env).kwargs), MOST_ENVS, seed)
    source = source_of(
        [tasks], Alphabet(worlds.spaces.propositions, worlds.world.overlaps), seeding.derive(seed, "tasks")
    )
    return worlds, LTLRewardWrapper(worlds, source, gamma, 0, revealed=False, overlap=worlds.world.overlaps)
