"""The grounder: from an observation to the propositions that it shows."""

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.errors import UsageError
from okulo.core.policy import Inputs, to_inputs
from okulo.core.spaces import Observations, Spaces
from okulo.methods.ltl.settings import TaskSettings
from okulo.nn.dense import MLP
from okulo.nn.encoders import make_encoder
from okulo.nn.preprocess import Preprocess


class Grounder(nn.Module):
    """Its classes are the propositions, and last none of them. With overlap, each has its own output."""

    def __init__(self, settings: TaskSettings, spaces: Spaces) -> None:
        super().__init__()
        self.preprocess = Preprocess(spaces, any(x.kind != "categories" for x in spaces.parts.values()))
        pool = settings.grounder_pool
        if pool and (settings.grounder_encoder in ("mlp", "points") or not spaces.has_images):
            raise UsageError("--grounder-pool needs images, and a convolution to read them.")
        try:
            self.encoder = make_encoder(settings.grounder_encoder, self.preprocess, None, strongest=pool)
        except UsageError as error:
            raise UsageError(str(error).replace("--encoder", "--grounder-encoder")) from None
        self.dense = MLP(self.encoder.size, settings.grounder_sizes, "relu")
        self.overlap = settings.overlap
        self._count = len(spaces.propositions)
        self.logits = nn.Linear(self.dense.size, self._count + (not self.overlap))
        with torch.no_grad():  # most steps show nothing, and a grounder that knows it learns sooner
            if self.overlap:
                self.logits.bias.sub_(settings.grounder_empty_bias)
            else:
                self.logits.bias[-1] += settings.grounder_empty_bias

    def forward(self, inputs: Inputs) -> Tensor:
        features = self.encoder(self.preprocess(inputs))
        return self.logits(self.dense(features))

    def holds(self, inputs: Inputs) -> Tensor:
        """[N, propositions] bool"""
        logits = self(inputs)
        if self.overlap:
            return logits > 0
        return logits.argmax(1, keepdim=True) == torch.arange(self._count, device=logits.device)

    @torch.no_grad()
    def read(self, observations: Observations) -> np.ndarray:
        """The symbols, [N]."""
        holds = self.holds(to_inputs(observations, self.logits.bias.device))
        return holds.cpu().numpy() @ (1 << np.arange(self._count))
