"""The settings of the on-policy algorithms."""

from dataclasses import dataclass
from typing import ClassVar

from tenon.errors import TenonError
from tenon.settings.algorithm import (
    RLSettings,
    StochasticSettings,
    critic_hidden_setting,
    critic_only_setting,
)
from tenon.settings.declaring import Auto, automatic, inherited, setting
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import AUTO, FRACTION, NOT_NEGATIVE, OFF, POSITIVE, SWITCH, count


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(StochasticSettings, RLSettings):
    default_rollout: ClassVar[int] = 2048
    least_rollout_steps: ClassVar[int] = 16
    """The lower bound on the default `rollout_steps`, however many environments there are.

    Advantages can't look further ahead than the rollout is long.
    """
    iteration_steps: ClassVar[int] = 1
    """The fewest steps between two reports of metrics."""

    gae_lambda: float = setting(0.95, FRACTION, "how far advantages look past the critic")
    entropy_bonus: float | Linear | None = automatic(
        None, scheduled(NOT_NEGATIVE) | OFF, "the weight of entropy in the objective"
    )
    magnet: float | Linear | None = automatic(
        None, scheduled(POSITIVE) | OFF, "the weight of a pull toward the policy's recent average"
    )
    mixed_strategy: bool = automatic(
        False, SWITCH, "act, evaluate and exports draw choices, where they would take the likeliest"
    )
    least_chance: float = automatic(
        0.03, FRACTION, "that strategy drops options below this share of the likeliest one's chance"
    )
    centralized_critic: bool = setting(
        False, SWITCH, "in a game, show the critic its whole state", structural=True
    )
    critic_hidden: tuple[int, ...] | None = critic_hidden_setting()
    critic_only: tuple[str, ...] = critic_only_setting()
    sequence_length: int = inherited(RLSettings, "sequence_length", 32)

    @property
    def needs_context(self) -> bool:
        return self.centralized_critic


@dataclass(frozen=True, kw_only=True)
class MinibatchSettings(OnPolicySettings):
    """The settings of an on-policy algorithm that makes several minibatch passes per rollout."""

    default_minibatch: ClassVar[int] = 64
    minibatches_train_the_policy: ClassVar[bool] = True
    """Whether minibatches train the policy. If so, a recurrent policy's consist of sequences."""

    minibatch_size: int | Auto = setting("auto", AUTO | count(), "steps in each gradient step")
    epochs: int = automatic(10, count(1, 1000), "passes over each rollout")
    weigh_calm_rollouts: bool = setting(
        True,
        SWITCH,
        "after a rare, huge reward, learn less from rollouts without one",
        structural=True,
    )


@dataclass(frozen=True, kw_only=True)
class PPO(MinibatchSettings):
    """Proximal policy optimization (Schulman et al., 2017).

    It uses the clipped objective by default. `kl_penalty` adds the adaptive KL penalty, and
    `clip=None` leaves only that penalty.
    """

    name: ClassVar[str] = "ppo"

    clip: float | Linear | None = setting(
        0.2, scheduled(POSITIVE) | OFF, "how far from 1 a probability ratio still earns credit"
    )
    kl_penalty: float | None = setting(
        None, POSITIVE | OFF, "the first coefficient of the adaptive KL penalty"
    )
    kl_target: float = setting(0.01, POSITIVE, "the KL for each update that the penalty aims at")
    max_kl: float | None = automatic(None, POSITIVE | OFF, "the KL at which an update stops")
    value_weight: float = setting(0.5, POSITIVE, "the weight of the critic's squared error")
    shared_features: bool = setting(
        True, SWITCH, "the critic uses and trains the policy's encoder and memory", structural=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip is None and self.kl_penalty is None:
            raise TenonError(
                "PPO needs the clipped objective, the KL penalty or both. With clip off, set "
                "kl_penalty, to 1 for instance."
            )
        self._require_default("kl_target", unless=self.kl_penalty, switch="kl_penalty")


@dataclass(frozen=True, kw_only=True)
class TRPO(MinibatchSettings):
    """Trust region policy optimization (Schulman et al., 2015).

    `learning_rate`, `max_grad_norm`, `minibatch_size` and `epochs` apply only to the critic.
    """

    name: ClassVar[str] = "trpo"
    default_minibatch: ClassVar[int] = 128
    minibatches_train_the_policy: ClassVar[bool] = False

    learning_rate: float | Linear = inherited(OnPolicySettings, "learning_rate", 1e-3)
    max_kl: float | Linear = setting(
        Linear(0.02, 0.002), scheduled(POSITIVE, POSITIVE), "the KL at which an update stops"
    )
    cg_iterations: int = setting(15, count(1, 1000), "iterations of conjugate gradient")
    cg_damping: float = setting(0.1, POSITIVE, "added to the Fisher matrix's diagonal")
    rest_when_mastered: bool = setting(
        True,
        SWITCH,
        "keep the policy after a rollout that only earned for surviving",
        structural=True,
    )


@dataclass(frozen=True, kw_only=True)
class APG(MinibatchSettings):
    """Analytic policy gradients over a short horizon, with a critic beyond it (Xu et al., 2022).

    It differentiates each rollout's return through a `DynamicsModel` or a JAX environment, so
    `rollout_steps` is the horizon. `minibatch_size` and `epochs` apply only to the critic.
    """

    name: ClassVar[str] = "apg"
    default_copies: ClassVar[int] = 64
    default_rollout: ClassVar[int] = 1024
    default_minibatch: ClassVar[int] = 256
    default_distribution: ClassVar[str] = "squashed"
    minibatches_train_the_policy: ClassVar[bool] = False

    learning_rate: float | Linear = inherited(OnPolicySettings, "learning_rate", Linear(5e-3, 1e-4))
    # Gradients alone shrink the noise at once, and the policy then stays in a local optimum.
    entropy_bonus: float | Linear | None = inherited(
        OnPolicySettings, "entropy_bonus", Linear(0.05, 0.0)
    )
    epochs: int = inherited(MinibatchSettings, "epochs", 2)
    saturation_push: bool = setting(
        True, SWITCH, "push a policy back from where it would get no gradient"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.overlap:
            raise TenonError(
                "overlap can't go with APG, whose update is its rollout. Leave it out."
            )
        for name in ("curiosity", "addition"):
            if getattr(self, name) not in ("auto", None):
                raise TenonError(
                    f"{name} can't go with APG, which follows the gradient of the environment's "
                    f"own reward. Use PPO or SAC, or leave {name} out."
                )


@dataclass(frozen=True, kw_only=True)
class A2C(OnPolicySettings):
    """Advantage actor-critic (Mnih et al., 2016): one gradient step on each short rollout."""

    name: ClassVar[str] = "a2c"
    default_rollout: ClassVar[int] = 128
    least_rollout_steps: ClassVar[int] = 1
    iteration_steps: ClassVar[int] = 512

    learning_rate: float | Linear = inherited(OnPolicySettings, "learning_rate", Linear(1e-3, 1e-4))
    value_weight: float = inherited(PPO, "value_weight", 0.5)
    shared_features: bool = inherited(PPO, "shared_features", True)
    saturation_push: bool = setting(
        True, SWITCH, "push a policy back from where it would get no gradient"
    )
