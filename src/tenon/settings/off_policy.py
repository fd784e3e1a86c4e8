"""The settings of the algorithms that learn from a replay buffer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tenon.errors import TenonError
from tenon.settings.algorithm import (
    Activation,
    PolicySettings,
    RLSettings,
    StochasticSettings,
    burn_in_setting,
    critic_hidden_setting,
    critic_only_setting,
    held_out_setting,
    linear_prior_setting,
)
from tenon.settings.declaring import Auto, automatic, inherited, setting
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.sources import SOURCE
from tenon.settings.values import (
    AUTO,
    FRACTION,
    NOT_NEGATIVE,
    NUMBER,
    OFF,
    POSITIVE,
    SHARE,
    SWITCH,
    count,
    number,
)

USUAL_NOISE = 0.1
"""The exploration noise's standard deviation at a `leeway` of 1, in half action ranges."""
LEAST_LEEWAY = 0.001


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(RLSettings):
    learning_rate: float | Linear = inherited(PolicySettings, "learning_rate", Linear(1e-3, 1e-4))
    max_grad_norm: float | None = inherited(PolicySettings, "max_grad_norm", 10.0)
    activation: Activation = inherited(PolicySettings, "activation", "relu")
    layer_norm: bool = automatic(
        True, SWITCH, "normalize the hidden layers of Q-networks", structural=True
    )
    weight_norm: bool = automatic(
        False, SWITCH, "keep the weights of each normalized unit at length 1", structural=True
    )
    value_atoms: int | None = automatic(
        None,
        count(11, 1001) | OFF,
        "learn the distribution of returns, over so many atoms",
        structural=True,
    )
    batch_size: int = automatic(128, count(1, 2**20), "steps in each gradient step")
    burn_in: int = burn_in_setting(16)
    buffer_size: int | Auto = setting(
        "auto", AUTO | count(), "observations that replay keeps", structural=True
    )
    stacked_frames: bool = automatic(
        False,
        SWITCH,
        "an observation's first axis holds its last few frames, so replay can keep each once",
        structural=True,
    )
    warmup_steps: int = automatic(1000, count(0), "steps of random play before the first update")
    noise_hold: int | None = setting(
        None, count(2, 10_000) | OFF, "the most steps for which exploration noise stays the same"
    )
    updates_per_step: float = automatic(0.25, POSITIVE, "gradient steps for each environment step")
    n_step: int = automatic(3, count(1, 1000), "rewards that a target sums before it bootstraps")
    tau: float | None = automatic(
        0.01,
        SHARE | OFF,
        "how far the target network moves each time; 1 copies, and none does without one",
    )
    target_interval: int = setting(1, count(), "gradient steps between the target network's moves")
    prioritized: bool = setting(
        False, SWITCH, "replay steps more often the larger their error", structural=True
    )
    priority_exponent: float = setting(0.6, SHARE, "how strongly priority follows error")
    importance_exponent: float | Linear = setting(
        Linear(0.4, 1.0), scheduled(FRACTION, FRACTION), "how fully the bias of priority is undone"
    )
    hindsight: bool = setting(
        False, SWITCH, "also replay steps with goals that were achieved later"
    )
    hindsight_share: float = setting(0.8, SHARE, "the share of replayed steps that get such a goal")
    data: Any = setting(None, OFF | SOURCE, "a file or table of logged steps, with their rewards")
    data_share: float = setting(
        0.5,
        number("a number between 0 and 1", lambda value: 0 < value < 1),
        "the share of each batch that comes from data",
    )
    pretrain_updates: int | None = automatic(
        None, count() | OFF, "gradient steps on data alone, before the first on any other steps"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weight_norm:
            has_a_norm = self.layer_norm or getattr(self, "actor_layer_norm", False)
            self._require_default("weight_norm", has_a_norm, switch="layer_norm")
        self._require_default("hindsight_share", unless=self.hindsight, switch="hindsight")
        if self.noise_hold and self.noise_color:
            raise TenonError("noise_hold and noise_color each correlate the noise. Leave one out.")
        if self.hindsight and self.overlap:
            raise TenonError(
                "overlap can't go with hindsight, whose updates call the environment's "
                "compute_reward while it is being stepped. Leave overlap out."
            )
        for name in ("data_share", "pretrain_updates"):
            self._require_default(name, unless=self.data, switch="data")
        self.require_a_sequence_in("batch_size", self.batch_size, self.span.length)
        self._require_default("target_interval", unless=self.tau, switch="tau")
        for name in ("priority_exponent", "importance_exponent"):
            self._require_default(name, unless=self.prioritized, switch="prioritized")


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OffPolicySettings, StochasticSettings):
    """The settings of an off-policy algorithm that trains its actor through Q-value critics."""

    default_rollout: ClassVar[int] = 32
    default_distribution: ClassVar[str] = "squashed"

    hidden: tuple[int, ...] = inherited(OffPolicySettings, "hidden", (256, 256))
    critic_hidden: tuple[int, ...] | None = critic_hidden_setting()
    critic_only: tuple[str, ...] = critic_only_setting()
    pull_to_best: bool = setting(
        True, SWITCH, "pull several choices toward the combination that the critics value most"
    )
    saturation_push: bool = setting(
        True, SWITCH, "push a policy back from where it would get no gradient"
    )


@dataclass(frozen=True, kw_only=True)
class DelayedActorSettings(ActorCriticSettings):
    """The settings that SAC and TD3 share."""

    actor_layer_norm: bool = inherited(ActorCriticSettings, "actor_layer_norm", True)
    weight_norm: bool = inherited(ActorCriticSettings, "weight_norm", True)
    policy_delay: int = automatic(2, count(), "the critics' gradient steps for each of the actor's")
    leeway: float | None = automatic(
        None, SHARE | OFF, "the share of the usual room that the policy has to stray from data"
    )
    linear_prior: bool = linear_prior_setting()


@dataclass(frozen=True, kw_only=True)
class SAC(DelayedActorSettings):
    """Soft actor-critic (Haarnoja et al., 2018): off-policy, with an entropy bonus."""

    name: ClassVar[str] = "sac"

    temperature: float = setting(0.01, POSITIVE, "the first weight of entropy")
    tune_temperature: bool = setting(True, SWITCH, "steer entropy toward its targets")
    continuous_entropy: float | Linear | Auto | None = setting(
        "auto",
        AUTO | scheduled(NUMBER, NUMBER) | OFF,
        "the target for each continuous element, in nats",
    )
    discrete_entropy: float | Auto | None = setting(
        "auto",
        AUTO | number("a number between 0 and 1", lambda value: 0 < value < 1) | OFF,
        "the target for each choice, as a share of the most that its mask allows",
    )
    prediction_weight: float | None = automatic(
        None,
        POSITIVE | OFF,
        "the weight of the critics' error in predicting the next observation and the reward",
        structural=lambda weight: weight is None,
    )
    average_critics: bool = automatic(
        False, SWITCH, "use the mean of the two critics, not their minimum"
    )
    correct_returns: bool = automatic(
        False,
        SWITCH,
        "correct n-step returns for the replayed actions, unless episodes often terminate",
        structural=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.items not in ("auto", None, False) and isinstance(self.prediction_weight, float):
            raise TenonError(
                "prediction_weight can't go with items, whose features are learnt. Leave it out."
            )


@dataclass(frozen=True, kw_only=True)
class TD3(DelayedActorSettings):
    """Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

    With `data` and `cloning_weight`, this is TD3+BC, which can learn offline.
    """

    name: ClassVar[str] = "td3"

    exploration_noise: float | Linear | Auto | None = setting(
        "auto",
        AUTO | scheduled(POSITIVE, POSITIVE) | OFF,
        "the spread of the noise on continuous actions, whose bounds count as -1 and 1",
    )
    target_noise: float | Auto | None = setting(
        "auto", AUTO | NOT_NEGATIVE | OFF, "the spread of the noise on a target's actions"
    )
    target_noise_clip: float | Auto | None = setting(
        "auto", AUTO | POSITIVE | OFF, "the most that this noise moves an action"
    )
    entropy_bonus: float | Linear | None = setting(
        0.01, scheduled(NOT_NEGATIVE) | OFF, "the weight of entropy in the objective"
    )
    cloning_weight: float | Linear | None = automatic(
        None, scheduled(POSITIVE) | OFF, "how strongly the policy is held to the actions in data"
    )
    target_cloning_weight: float = setting(
        0.01, NOT_NEGATIVE, "how much a target's value falls as its action leaves the logged one"
    )
    held_out: float | None = held_out_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("cloning_weight", "held_out"):
            self._require_default(name, unless=self.data, switch="data")
        self._require_default("target_cloning_weight", self.cloning_weight, "cloning_weight")


@dataclass(frozen=True, kw_only=True)
class DQN(OffPolicySettings):
    """Deep Q-learning (Mnih et al., 2015), which discretizes continuous actions into `bins`."""

    name: ClassVar[str] = "dqn"
    default_rollout: ClassVar[int] = 128
    acts_on_values: ClassVar[bool] = True

    hidden: tuple[int, ...] = inherited(OffPolicySettings, "hidden", (128, 128))
    epsilon: float | Linear = automatic(
        Linear(1.0, 0.02, 20_000), scheduled(FRACTION, FRACTION), "the chance of a random choice"
    )
    double: bool = setting(True, SWITCH, "choose the next action with the network being trained")
    dueling: bool = automatic(
        True, SWITCH, "learn a state's value apart from its actions' advantages", structural=True
    )
    bins: int | Auto | None = setting(
        "auto", AUTO | count(2, 4096) | OFF, "values of each continuous element", structural=True
    )
    unbounded_range: float | Auto | None = setting(
        "auto",
        AUTO | POSITIVE | OFF,
        "an unbounded element's bins lie within this of 0, or of its one bound",
        structural=True,
    )
