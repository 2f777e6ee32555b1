"""SAC's losses by hand, and its distribution."""

import math

import pytest
import torch
from by_hand import T, linear_trainer, set_critics, set_linear, two_transitions

from okulo.nn.distributions import squashed_sample


def test_sac_losses_by_hand(monkeypatch):
    """The policy is N(0, 1) and the noise 0, so a = 0 with log-probability -log sqrt(2 pi)."""
    monkeypatch.setattr("okulo.nn.continuous.normal", lambda rng, shape, device: torch.zeros(shape))
    trainer = linear_trainer("sac", lr=1e-12, entropy_coef=0.2)
    set_critics(trainer.critics)
    set_critics(trainer.target_critics.network)
    set_linear(trainer.policy.head, [[0.0], [0.0]], [0.0, 0.0])
    metrics, _ = trainer.update(two_transitions([[0.5], [-1.0]]), trainer.update_context())
    bonus = 0.2 * math.log(math.sqrt(2 * math.pi))
    target = 1 + 0.5 * (2 + bonus)
    assert metrics["value_loss"].item() == pytest.approx(((1.5 - target) ** 2 + 4 + target**2 + 4) / 2)
    assert metrics["policy_loss"].item() == pytest.approx(-bonus - (0 + 1) / 2)


@pytest.mark.parametrize(("mean", "log_std"), [(0.0, 0.0), (1.5, -1.0), (-0.5, 0.5)])
def test_squashed_density_integrates_to_one(mean, log_std):
    noise = torch.linspace(-6, 6, 20_001, dtype=torch.float64)[:, None]
    actions, log_probs = squashed_sample(
        T([[mean, log_std]], dtype=torch.float64).expand(len(noise), 2), noise
    )
    assert float(torch.trapezoid(log_probs.exp(), actions[:, 0])) == pytest.approx(1, abs=1e-3)


def test_squashed_log_probability_stays_finite_at_the_bounds():
    assert squashed_sample(T([[50.0, 0.0]]), T([[0.0]]))[1].isfinite().all()
