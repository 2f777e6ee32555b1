"""REINFORCE (Williams, 1992), with the returns of a batch standardised as its baseline."""

import numpy as np
import torch

from okulo.buffers.episodes import EpisodeBuffer
from okulo.buffers.returns import discounted_sums
from okulo.buffers.rollouts import standardize
from okulo.core.metrics import average
from okulo.core.policy import to_inputs
from okulo.core.spaces import Observations
from okulo.core.trainer import Context, StepResult
from okulo.methods.common.agent import Agent
from okulo.methods.reinforce.settings import ReinforceSettings
from okulo.nn.actor_critic import StochasticPolicy
from okulo.nn.optimizer import Optimizer


class Reinforce(Agent[ReinforceSettings]):
    """A `train_step` is one step of the envs, and an update if enough episodes have finished.

    With several envs, the episodes still under way at an update began under the policy before it. With
    one env, every step is on-policy.
    """

    policy: StochasticPolicy
    policy_class = StochasticPolicy

    def __init__(self, settings: ReinforceSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.buffer = EpisodeBuffer(self.envs.spaces, self.envs.num_envs)
        self.optimizer = Optimizer(self.policy, self.workers)
        self.saved |= {"buffer": self.buffer, "optimizer": self.optimizer}
        self._numpy_actor = self.policy.numpy_actor(self.envs.num_envs)

    def train_step(self) -> StepResult:
        observation = self.envs.observation
        first = self.envs.first
        step = self.step_envs(actions := self._sample(observation, len(first)))
        self.buffer.add(observation, first, actions, step)
        is_due = self.workers.total(self.buffer.finished) >= self.settings.batch_episodes
        return StepResult(self._update() if is_due else {}, step.episodes)

    def _sample(self, observation: Observations, count: int) -> np.ndarray:
        if self._numpy_actor:
            return (
                self._numpy_actor(observation)[:, None] + self.policy.head.noise(self.rng, count).numpy()
            ).argmax(2)
        with torch.no_grad():
            inputs = to_inputs(observation, self.device)
            no_rnn_state = torch.empty(count, 0)
            return self.policy.decide(inputs, no_rnn_state, 1.0, self.rng)[0].cpu().numpy()

    def _update(self) -> dict[str, float]:
        """Descend -mean(G log pi(a|s)) - entropy_coef H.

        There is no value to bootstrap from, so a truncated episode's return stops at the cut.
        """
        settings = self.settings
        head = self.policy.head
        lr = self.now(settings.lr)
        share = self.buffer.finished * self.workers.size / self.workers.total(self.buffer.finished)
        observations, actions, rewards, last = self.buffer.take()
        inputs = to_inputs(observations, self.device)
        metrics = {}
        if share:
            returns = torch.from_numpy(discounted_sums(rewards, np.float32(settings.gamma) * ~last))
            dist_params, _ = self.policy.distribution(inputs, torch.empty(len(actions), 0))
            log_probs = head.log_prob(dist_params, torch.from_numpy(actions).to(self.device))
            metrics["policy_loss"] = -(standardize(returns.to(self.device)) * log_probs).mean()
            metrics["entropy"] = head.entropy(dist_params)
            loss = share * (metrics["policy_loss"] - settings.entropy_coef * metrics["entropy"])
        else:  # this worker has finished no episode, and only joins in the others' step
            loss = 0 * head.linear.weight.sum()
        metrics["gradient_norm"] = self.optimizer.step(loss, lr, settings)
        self.policy.preprocess.update(inputs, self.workers)
        return average([metrics]) | {"lr": lr}
