"""PPO's settings."""

from dataclasses import dataclass
from typing import ClassVar

from tenon.errors import TenonError
from tenon.settings.algorithm import Auto, StochasticAlgorithm, setting
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import AUTO, FRACTION, NOT_NEGATIVE, OFF, POSITIVE, count


@dataclass(frozen=True, kw_only=True)
class PPO(StochasticAlgorithm):
    """Proximal policy optimization (Schulman et al., 2017)."""

    name: ClassVar[str] = "ppo"

    rollout_steps: int | Auto = setting(
        "auto", AUTO | count(), "steps in each environment between updates"
    )
    minibatch_size: int | Auto = setting("auto", AUTO | count(), "steps in each gradient step")
    epochs: int = setting(10, count(1, 1000), "passes over each rollout")
    gae_lambda: float = setting(0.95, FRACTION, "how far advantages look past the critic")
    clip: float | Linear | None = setting(
        0.2, scheduled(POSITIVE) | OFF, "how far from 1 a probability ratio still earns credit"
    )
    kl_penalty: float | None = setting(
        None, POSITIVE | OFF, "the first coefficient of the adaptive KL penalty"
    )
    kl_target: float = setting(0.01, POSITIVE, "the KL for each update that the penalty aims at")
    max_kl: float | None = setting(None, POSITIVE | OFF, "an update stops early past this KL")
    entropy_bonus: float | Linear | None = setting(
        None, scheduled(NOT_NEGATIVE) | OFF, "the weight of entropy in the objective"
    )
    value_weight: float = setting(0.5, POSITIVE, "the weight of the critic's squared error")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip is None and self.kl_penalty is None:
            raise TenonError(
                "PPO needs the clipped objective, the KL penalty or both. With clip off, set "
                "kl_penalty, to 1 for instance."
            )
        if self.kl_penalty is None and self.kl_target != PPO.kl_target:
            raise TenonError(
                "kl_target steers the KL penalty, which is off. Set kl_penalty too, or use max_kl "
                "to stop an update early."
            )
