"""A method of your own: PQN, Q-learning without replay or a target network (Gallici et al., 2024).

okulo train own_method:METHOD CartPole-v1
"""

import numpy as np
import torch
from torch import Tensor, nn

from okulo.buffers import discounted_sums
from okulo.core import (
    Context,
    Count,
    Inputs,
    MethodSpec,
    Number,
    Policy,
    PositiveSchedule,
    Presets,
    ProbabilitySchedule,
    Settings,
    Spaces,
    State,
    Status,
    StepResult,
    setting,
    to_inputs,
)
from okulo.nn import Preprocess, make_encoder


class PQNSettings(Settings):
    """PQN"""

    lr: PositiveSchedule = setting("linear:1e-3:0", "learning rate, or a schedule", live=True)
    epsilon: ProbabilitySchedule = setting("linear:1:0.05:20%", "chance of a random action", live=True)
    gamma: Number = setting(0.99, "discount of future rewards", live=True, ge=0, le=1)
    q_lambda: Number = setting(0.65, "weight of longer returns in the target", live=True, ge=0, le=1)
    rollout_steps: Count = setting(32, "steps of each env between updates", ge=1)
    epochs: Count = setting(4, "passes over each rollout", live=True, ge=1)
    batch_size: Count = setting(64, "most steps in a minibatch", live=True, ge=1)


class QNetwork(Policy):
    def __init__(self, settings: PQNSettings, spaces: Spaces, encoder: None = None) -> None:
        super().__init__(spaces)
        self.preprocess = Preprocess(spaces)
        self.encoder = make_encoder("auto", self.preprocess, None)
        sizes = [(self.encoder.size, 128), (128, 128)]
        hidden = [nn.Sequential(nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU()) for a, b in sizes]
        self.layers = nn.Sequential(*hidden, nn.Linear(128, spaces.actions.counts[0]))

    def forward(self, inputs: Inputs) -> Tensor:
        return self.layers(self.encoder(self.preprocess(inputs)))

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        q = self(inputs)
        if temperature:  # a sample of softmax(Q / temperature)
            q = q + temperature * torch.from_numpy(rng.gumbel(size=q.shape)).to(q)
        return q.argmax(1, keepdim=True), rnn_state


class PQN:
    def __init__(self, settings: PQNSettings, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.policy = QNetwork(settings, context.envs.spaces).to(context.device)
        self.optimizer = torch.optim.RAdam(self.policy.parameters())
        self.rng = context.rng("agent")
        self.status = Status(steps=0)

    def train_step(self) -> StepResult:
        settings = self.settings
        context = self.context
        envs = self.context.envs
        epsilon = settings.epsilon(self.status.steps, context.total_steps)
        self.optimizer.param_groups[0]["lr"] = settings.lr(self.status.steps, context.total_steps)

        observations = []
        actions = []
        terms = []
        discounts = []
        episodes = []
        for time in range(settings.rollout_steps):
            observations.append(to_inputs(envs.observation, context.device))
            with torch.no_grad():
                greedy = self.policy(observations[-1]).argmax(1, keepdim=True).cpu().numpy()
                explores = self.rng.random(greedy.shape) < epsilon
                actions.append(np.where(explores, envs.spaces.actions.random(len(greedy), self.rng), greedy))
                step = envs.step(envs.spaces.actions.to_env(actions[-1]))
                next_q = self.policy(to_inputs(step.next_observation, context.device)).amax(1).cpu().numpy()
            # Q(lambda): G = r + gamma ((1 - lambda) max Q(s') + lambda G'). Where G' is unknown, lambda is 0.
            gamma = settings.gamma * ~step.terminated
            q_lambda = settings.q_lambda * ~step.truncated * (time < settings.rollout_steps - 1)
            terms.append(step.reward + gamma * (1 - q_lambda) * next_q)
            discounts.append(gamma * q_lambda)
            episodes += step.episodes

        inputs = {name: torch.cat([x[name] for x in observations]) for name in observations[0]}
        taken = torch.from_numpy(np.concatenate(actions)).to(context.device)
        targets = torch.from_numpy(discounted_sums(np.array(terms), np.array(discounts)))
        targets = targets.flatten().float().to(context.device)
        for _ in range(settings.epochs):
            for rows in torch.from_numpy(self.rng.permutation(len(targets))).split(settings.batch_size):
                q = self.policy({name: x[rows] for name, x in inputs.items()}).gather(1, taken[rows])
                loss = nn.functional.mse_loss(q[:, 0], targets[rows])
                self.optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.policy.parameters(), 10)
                self.optimizer.step()
        self.status = Status(self.status.steps + len(targets))
        return StepResult({"value_loss": loss.item(), "epsilon": epsilon}, episodes)

    def state_dict(self) -> State:
        parts = {"envs": self.context.envs, "policy": self.policy, "optimizer": self.optimizer}
        state = {name: part.state_dict() for name, part in parts.items()}
        return state | {"steps": self.status.steps, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self.context.envs.load_state_dict(state["envs"])
        self.policy.load_state_dict(state["policy"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.status = Status(state["steps"])
        self.rng.bit_generator.state = state["rng"]


METHOD = MethodSpec(
    name="pqn",
    settings=PQNSettings,
    trainer=PQN,
    policy=QNetwork,
    actions=("discrete",),
    presets=Presets(tuned={"num_envs": 16}, space={"lr": {"low": 1e-4, "high": 3e-3, "log": True}}),
)
