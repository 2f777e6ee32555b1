"""The network that PPO or A2C trains to follow instructions."""

import math

import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.policy import Inputs
from okulo.core.spaces import Spaces
from okulo.core.trainer import CustomEncoder
from okulo.methods.ltl.networks import reach_avoid
from okulo.methods.ltl.networks.compositional import Tree
from okulo.methods.ltl.networks.graph import SIZE
from okulo.methods.ltl.networks.task_encoders import EffectReader, FormulaReader, lookahead
from okulo.methods.ltl.settings import LTLSettings
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task_observation import CYCLE, TASK
from okulo.nn.actor_critic import ValuingPolicy
from okulo.nn.dense import MLP, orthogonal_
from okulo.nn.distributions import BoundedGaussian, Categorical
from okulo.nn.encoders import make_encoder
from okulo.nn.trunk import LSTM


class Gate(nn.Module):
    """The task sets the weights of a 1x1 convolution, so that a plane can mean "what I want next".

    The layers after it then learn to walk there once, and not once for each proposition. The paper has none.
    """

    def __init__(self, cells: int, channels: int, planes: int, task_size: int) -> None:
        super().__init__()
        # Features without places would be squeezed into `planes` numbers, so they pass too.
        self._shape = (channels, planes)
        self._passes = cells == 1
        self.size = cells * planes + channels * self._passes
        self.dense = MLP(task_size, (64,), "relu")
        self.weights = nn.Linear(self.dense.size, channels * planes)
        orthogonal_(self.dense, math.sqrt(2))
        orthogonal_(self.weights, 1.0)

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        weights = self.weights(self.dense(task)).view(-1, *self._shape)
        planes = torch.bmm(features.unflatten(1, (-1, self._shape[0])), weights).flatten(1)
        return torch.cat([planes, features], dim=1) if self._passes else planes


class BlockGate(Gate):
    """For a vector that ends in a block for each proposition, such as a lidar's bins. The rest passes."""

    def __init__(self, features: int, blocks: int, length: int, planes: int, task_size: int) -> None:
        super().__init__(length, blocks, planes, task_size)
        if features < blocks * length:
            raise UsageError(
                f"--gate-block {length} needs {blocks * length} features, and there are {features}."
            )
        self._rest = features - blocks * length
        self.size += self._rest

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        cells = features[:, self._rest :].unflatten(1, (self._shape[0], -1)).transpose(1, 2).flatten(1)
        return torch.cat([features[:, : self._rest], super().forward(cells, task)], dim=1)


class TaskActorCritic(ValuingPolicy):
    """Actor and critic each read [state; task]. `spaces` are the env's, without the task."""

    def __init__(self, settings: LTLSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(settings, spaces)
        self.encoder = make_encoder(
            settings.encoder, self.preprocess, encoder, steady=True, bfloat16=settings.bfloat16
        )
        is_tree = settings.has_tasks and settings.task_encoder == "compositional"
        self.task_encoder: FormulaReader | EffectReader | nn.Embedding | None = None
        self._alphabet = None
        self._foresight = settings.task_foresight
        is_told = settings.has_tasks and settings.task_encoder != "none" and not is_tree
        if settings.reads_formulas:
            self.task_encoder = FormulaReader(settings, settings.task_encoder_is_frozen)
        elif is_told and settings.progression == "partial":
            self.task_encoder = EffectReader(len(spaces.propositions))
        elif is_told:
            self._alphabet = Alphabet(spaces.propositions, settings.overlap)

        self._foreseen = len(spaces.propositions) * (settings.lookahead and settings.reads_formulas)
        task_size = SIZE + 3 * self._foreseen if self.task_encoder else 0
        task_size = reach_avoid.size(len(spaces.propositions)) if self._alphabet else task_size

        self.gate: Gate | None = None
        size = self.encoder.size
        cells = self.encoder.cells
        if task_size and settings.gate_planes and settings.gate_block:
            self.gate = BlockGate(
                size, len(spaces.propositions), settings.gate_block, settings.gate_planes, task_size
            )
        elif task_size and settings.gate_planes:
            self.gate = Gate(cells, size // cells, settings.gate_planes, task_size)
        size = self.gate.size if self.gate else size
        # An LSTM as wide as an image's features would have millions of weights.
        projection = (settings.lstm_size,) if settings.lstm and size > settings.lstm_size else ()
        self.dense = MLP(size, settings.state_sizes or projection, "relu")
        self.lstm = LSTM(self.dense.size, settings.lstm_size) if settings.lstm else None
        self.tree = Tree(self.dense.size, len(spaces.propositions)) if is_tree else None
        size = SIZE if self.tree else self.lstm.hidden_size if self.lstm else self.dense.size
        size += task_size
        self.rnn_state_size = Tree.rnn_state_size if self.tree else 2 * settings.lstm_size * settings.lstm
        self.training_rnn_state_size = self.rnn_state_size

        self.actor = MLP(size, () if settings.linear_heads else settings.hidden_sizes, settings.activation)
        self.critic = MLP(size, () if settings.linear_heads else settings.critic_sizes, "tanh")
        if spaces.actions.kind == "continuous":
            self.head = BoundedGaussian(self.actor.size, spaces.actions.size)
        else:
            self.head = Categorical(self.actor.size, spaces.actions.counts)
        self.value_head = nn.Linear(self.critic.size, 1)
        for part in (self.dense, self.actor, *([self.encoder] if encoder is None else [])):
            orthogonal_(part, math.sqrt(2))
        orthogonal_(self.critic, 1.0)
        orthogonal_(self.head, 0.01)
        orthogonal_(self.value_head, 0.1)

    def distribution(self, inputs: Inputs, rnn_state: Tensor) -> tuple[Tensor, Tensor]:
        features, rnn_state = self._features(inputs, rnn_state, None)
        return self.head(self.actor(features)), rnn_state

    def forward(
        self, inputs: Inputs, rnn_state: Tensor, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        features, rnn_state = self._features(inputs, rnn_state, first)
        values = self.value_head(self.critic(features)).view(-1)
        return self.head(self.actor(features)), values, rnn_state

    def tabulate(self, task_observations: Inputs) -> None:
        """Encode these once. From now on, a task is the number of one of them."""
        with torch.no_grad():
            vectors = self._task_vectors(task_observations)
        if vectors is not None:
            self.task_encoder = nn.Embedding.from_pretrained(vectors)
            self._foreseen = 0
            self._alphabet = None
        if self.tree:
            self.tree.fix(task_observations[TASK][:1])

    def _task_vectors(self, inputs: Inputs) -> Tensor | None:
        if self._alphabet:
            return reach_avoid.features(inputs[TASK], inputs[CYCLE], self._alphabet, self._foresight)
        task = None if self.task_encoder is None else self.task_encoder(inputs[TASK])
        if self._foreseen and task is not None:
            task = torch.cat([task, lookahead(inputs[TASK], self._foreseen).to(task.device)], dim=1)
        return task

    def _features(self, inputs: Inputs, rnn_state: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
        state = self.encoder(self.preprocess(inputs))
        task = self._task_vectors(inputs)
        if self.gate and task is not None:
            state = self.gate(state, task)
        state = self.dense(state)
        if self.tree:
            return self.tree.unroll(state, inputs[TASK], rnn_state, first)
        if self.lstm:
            state, rnn_state = self.lstm.unroll(state, rnn_state, first)
        return state if task is None else torch.cat([state, task], dim=1), rnn_state
