"""`--async-rollouts`: PPO collects one rollout while it learns from the one before.

The lag is always one rollout, so no result depends on which thread is faster. The envs stay on the main
thread, since a renderer is bound to the thread that made it.
"""

import copy
import functools
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from torch import Tensor

from okulo.buffers import Collector, Rollout
from okulo.core import Context, RolloutBatch, State, StepResult, machine
from okulo.core.errors import UsageError
from okulo.core.metrics import Metrics
from okulo.methods.common.agent import weakly
from okulo.methods.ppo.chunking import weighted
from okulo.methods.ppo.ppo import PPO
from okulo.methods.ppo.settings import PPOSettings


def make_trainer(settings: PPOSettings, context: Context) -> PPO:
    return (AsyncPPO if settings.async_rollouts else PPO)(settings, context)


class AsyncPPO(PPO):
    def __init__(self, settings: PPOSettings, context: Context) -> None:
        if context.workers.size > 1:
            raise UsageError("--async-rollouts is for one worker. Leave it out, or use --copies.")
        super().__init__(settings, context)
        self._actor = copy.deepcopy(self.policy)
        self._actor_rng = context.rng("actor")
        self.collector = Collector(self._actor, context, weakly(self.step_envs), self._actor_rng)
        self.saved["collector"] = self.collector
        self.carried["collector"] = self.collector.start_from
        self._waiting: RolloutBatch | None = None
        self._threads = torch.get_num_threads() if self.device.type == "cpu" else 1
        self._learner = ThreadPoolExecutor(1, initializer=machine.prepare_thread)
        self._chunk_learners = ThreadPoolExecutor(self._threads, initializer=machine.prepare_thread)

    def train_step(self, length: int = 0) -> StepResult:
        """The first only collects."""
        self._actor.load_state_dict(self.policy.state_dict())
        learning = self._learner.submit(
            self._learn_from_waiting, self.now(self.settings.clip_range), self.now(self.settings.lr)
        )
        try:
            with machine.torch_threads(1):
                rollout = self.collector.collect(self.settings, length)
        finally:
            wait([learning])  # also if an env has failed, so that nothing learns on after the run
        self._waiting = rollout.steps
        if self.policy.reward_scale is not None:
            self.policy.reward_scale.copy_(self._actor.get_buffer("reward_scale"))
        return StepResult(learning.result(), rollout.episodes)

    def update(self, batch: RolloutBatch, clip_range: float, lr: float) -> tuple[Metrics, ...]:
        """Each thread takes a chunk of the batch.

        torch's own threads would share each operation, and all would wait whenever the actor took a core.
        """

        def learn_from(chunk: RolloutBatch, share: float) -> tuple[Tensor, Metrics]:
            loss, metrics = weighted(*self.loss(chunk, clip_range), share)
            return self.optimizer.gradient(loss), metrics

        batch = self._standardized(batch, over="batch")
        size = -(-len(batch.first) // self._threads)
        chunks, shares = zip(*batch.chunks(min(size, self._chunk_size or size)), strict=True)
        gradients, metrics = zip(*self._chunk_learners.map(learn_from, chunks, shares), strict=True)
        gradient = functools.reduce(Tensor.add_, gradients)
        return *metrics, {"gradient_norm": self.optimizer.apply(gradient, lr, self.settings)}

    def state_dict(self) -> State:
        waiting = self._waiting and self._waiting._asdict()
        return super().state_dict() | {"actor_rng": self._actor_rng.bit_generator.state, "waiting": waiting}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._actor_rng.bit_generator.state = state["actor_rng"]
        self._waiting = state["waiting"] and RolloutBatch(**state["waiting"]).to(self.device)

    def _learn_from_waiting(self, clip_range: float, lr: float) -> dict[str, float]:
        if self._waiting is None:
            return {}
        return self.learn(Rollout(self._waiting, self.envs.num_envs, []), clip_range, lr)
