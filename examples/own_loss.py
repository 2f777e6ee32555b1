"""A term of your own in PPO's loss: keep the policy near the one that collected the rollout.

okulo train own_loss:METHOD CartPole-v1 --kl-coef 0.5
"""

from typing import Any

from torch import Tensor

from okulo.core import AddOn, LossTerm, Number, RolloutBatch, Settings, find_method, setting


class KLSettings(Settings):
    kl_coef: Number = setting(1.0, "weight of the KL penalty", live=True, ge=0)


class KLPenalty(LossTerm):
    def loss(
        self, policy: Any, batch: RolloutBatch, dist_params: Tensor, values: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        log_ratios = policy.head.log_prob(dist_params, batch.actions) - batch.log_probs
        kl = (log_ratios.exp() - 1 - log_ratios).mean()  # estimates KL(old || new)
        return self.settings.kl_coef * kl, {"kl_penalty": kl}


METHOD = find_method("ppo").with_add_on("ppo-kl", AddOn(settings=KLSettings, loss_term=KLPenalty))
