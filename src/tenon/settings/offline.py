"""The settings of the algorithms that learn offline from logged steps and rewards."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tenon.errors import TenonError
from tenon.settings.algorithm import (
    Activation,
    StochasticSettings,
    burn_in_setting,
    critic_only_setting,
    held_out_setting,
    linear_prior_setting,
)
from tenon.settings.declaring import automatic, inherited, setting
from tenon.settings.off_policy import TD3
from tenon.settings.schedules import Linear
from tenon.settings.sources import SOURCE
from tenon.settings.values import POSITIVE, SHARE, SWITCH, count, number


@dataclass(frozen=True, kw_only=True)
class IQL(StochasticSettings):
    """Implicit Q-learning (Kostrikov et al., 2022).

    It learns offline from the logged steps in `data`, and estimates values only for logged actions.
    """

    name: ClassVar[str] = "iql"
    default_distribution: ClassVar[str] = "squashed"

    data: Any = setting(
        None, SOURCE, "a file or table of logged steps, with their rewards", positional=True
    )
    expectile: float = setting(
        0.7,
        number("a number from 0.5 to below 1", lambda value: 0.5 <= value < 1),
        "0.5 values the logged actions' mean, and nearer 1 the best of them",
    )
    inverse_temperature: float = automatic(
        3.0, POSITIVE, "how much more an action is cloned for a higher advantage"
    )
    normalize_advantages: bool = setting(True, SWITCH, "divide advantages by their spread")
    held_out: float | None = held_out_setting()
    linear_prior: bool = linear_prior_setting()

    learning_rate: float | Linear = inherited(TD3, "learning_rate", Linear(1e-3, 1e-4))
    max_grad_norm: float | None = inherited(TD3, "max_grad_norm", 10.0)
    hidden: tuple[int, ...] = inherited(TD3, "hidden", (256, 256))
    critic_hidden: tuple[int, ...] | None = inherited(TD3, "critic_hidden", None)
    activation: Activation = inherited(TD3, "activation", "relu")
    layer_norm: bool = inherited(TD3, "layer_norm", True)
    actor_layer_norm: bool = inherited(TD3, "actor_layer_norm", True)
    weight_norm: bool = inherited(TD3, "weight_norm", True)
    critic_only: tuple[str, ...] = critic_only_setting()
    batch_size: int = inherited(TD3, "batch_size", 256)
    burn_in: int = burn_in_setting(32)
    gamma: float = inherited(TD3, "gamma", 0.99)
    n_step: int = setting(1, count(1, 1000), "rewards that a target sums before it bootstraps")
    tau: float = setting(0.02, SHARE, "how far the target network moves each time")
    normalize_rewards: bool = inherited(TD3, "normalize_rewards", True)
    center_rewards: bool = inherited(TD3, "center_rewards", True)
    reward_bounds: tuple[float, float] | None = inherited(TD3, "reward_bounds", None)

    def __post_init__(self) -> None:
        if self.data is None:
            raise TenonError("IQL needs data, as in tenon.IQL('log.npz') or --data log.npz.")
        super().__post_init__()
        self.require_a_sequence_in("batch_size", self.batch_size, self.span.length)
        if self.weight_norm:
            has_a_norm = self.layer_norm or self.actor_layer_norm
            self._require_default("weight_norm", has_a_norm, switch="layer_norm")
