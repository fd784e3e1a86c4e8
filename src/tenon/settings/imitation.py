"""The settings of the algorithms that learn from demonstrations."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from tenon.errors import TenonError
from tenon.settings.algorithm import (
    WIDTHS,
    PolicySettings,
    RLSettings,
    StochasticSettings,
    burn_in_setting,
    held_out_setting,
    linear_prior_setting,
)
from tenon.settings.declaring import (
    ALGORITHMS,
    Settings,
    automatic,
    inherited,
    is_an_algorithm,
    names_of,
    setting,
)
from tenon.settings.on_policy import APG, PPO
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.sources import SOURCE
from tenon.settings.values import (
    FRACTION,
    NOT_NEGATIVE,
    OFF,
    POSITIVE,
    SWITCH,
    Kind,
    count,
    words,
)


def _learner(value: Any) -> RLSettings:
    # The discriminator's rewards come from the host, where APG has no gradient.
    if isinstance(value, RLSettings) and is_an_algorithm(value) and not isinstance(value, APG):
        return value
    kinds = {x: y for x, y in ALGORITHMS.items() if issubclass(y, RLSettings) and y is not APG}
    return words(**kinds).parse(value)()


_LEARNER = Kind(
    "a reinforcement-learning algorithm other than APG, such as tenon.TRPO() or trpo", _learner
)


@dataclass(frozen=True, kw_only=True)
class Imitation(Settings):
    demonstrations: Any = setting(
        None, SOURCE, "the file or Minari folder of episodes to imitate", positional=True
    )

    def __post_init__(self) -> None:
        if self.demonstrations is None:
            title = type(self).__name__
            raise TenonError(
                f"{title} needs demonstrations, as in tenon.{title}('expert.npz') or "
                "--demonstrations expert.npz."
            )
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(PolicySettings, Imitation):
    """The settings of an algorithm that learns from demonstrations without an environment."""

    learning_rate: float | Linear = inherited(PolicySettings, "learning_rate", 1e-3)
    max_grad_norm: float | None = inherited(PolicySettings, "max_grad_norm", 10.0)
    batch_size: int = setting(64, count(1, 2**20), "steps in each gradient step")
    burn_in: int = burn_in_setting(32)
    held_out: float | None = held_out_setting(structural=True)
    patience: int | None = setting(
        20, count() | OFF, "iterations without a better held-out loss before learning stops"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_a_sequence_in("batch_size", self.batch_size, self.span.length)
        if self.patience is not None:
            self._require_default("patience", unless=self.held_out, switch="held_out")


@dataclass(frozen=True, kw_only=True)
class BC(OfflineSettings, StochasticSettings):
    """Behavioural cloning (Pomerleau, 1991): supervised learning of an expert's actions."""

    name: ClassVar[str] = "bc"

    linear_prior: bool = linear_prior_setting()


@dataclass(frozen=True, kw_only=True, init=False)
class GAIL(Imitation):
    """Generative adversarial imitation learning (Ho and Ermon, 2016).

    The algorithm `learner` trains the policy on a discriminator's reward. You may also pass that
    algorithm's settings directly to `GAIL`, under their usual names.
    """

    name: ClassVar[str] = "gail"

    learner: RLSettings = setting(
        PPO(), _LEARNER, "what learns from the discriminator's reward", structural=True
    )
    discriminator_hidden: tuple[int, ...] = setting(
        (64, 64),
        WIDTHS,
        "the widths of the discriminator's hidden layers",
        structural=True,
    )
    discriminator_learning_rate: float | Linear = setting(
        1e-3, scheduled(POSITIVE), "Adam's step size for the discriminator"
    )
    discriminator_batch_size: int = setting(
        128, count(1, 2**20), "steps of the expert, and as many of the policy, in a gradient step"
    )
    discriminator_interval: int = setting(
        64, count(), "environment steps for each of the discriminator's gradient steps"
    )
    gradient_penalty: float | None = automatic(
        1.0, NOT_NEGATIVE | OFF, "the weight of the discriminator's squared slope"
    )
    category_penalty_share: float = setting(
        0.01, FRACTION, "the share of that penalty that observed choices and learnt features bear"
    )
    bound_features: bool = setting(
        True,
        SWITCH,
        "limit the size of the discriminator's learnt features",
        structural=True,
    )

    def __init__(self, demonstrations: Any = None, **settings: Any) -> None:
        settings = {"demonstrations": demonstrations} | settings
        for declared in fields(self):
            object.__setattr__(self, declared.name, settings.pop(declared.name, declared.default))
        self.__post_init__()
        object.__setattr__(self, "learner", replace(self.learner, **settings))

    @classmethod
    def _names(cls, given: dict[str, Any]) -> list[str]:
        learner = _LEARNER.read("learner", given.get("learner", cls.learner))
        return super()._names(given) + names_of(type(learner), given)


def core(settings: Settings) -> PolicySettings:
    """Returns the settings that define the policy: GAIL's `learner`, or else `settings`."""
    inner = settings.learner if isinstance(settings, GAIL) else settings
    assert isinstance(inner, PolicySettings)
    return inner
