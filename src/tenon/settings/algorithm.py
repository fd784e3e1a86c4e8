"""The settings that every algorithm has, and the machinery that declares and checks them."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, TypeVar

from tenon.errors import TenonError, nearest
from tenon.settings.schedules import Linear, scheduled
from tenon.settings.values import (
    AUTO,
    FRACTION,
    OFF,
    POSITIVE,
    SWITCH,
    Kind,
    count,
    one_of,
    several,
)

T = TypeVar("T")
Auto = Literal["auto"]
Activation = Literal["tanh", "relu"]
Family = Literal["gaussian", "squashed", "beta"]
PictureLayout = Literal["channels_first", "channels_last"]

# What Stable-Baselines3 and OpenAI Baselines call the same things.
FOREIGN_NAMES = {
    "batch_size": "minibatch_size",
    "learning_starts": "warmup_steps",
    "target_update_interval": "target_interval",
    "train_freq": "rollout_steps",
    "clip_range": "clip",
    "cliprange": "clip",
    "ent_coef": "entropy_bonus",
    "lam": "gae_lambda",
    "lr": "learning_rate",
    "n_epochs": "epochs",
    "n_steps": "rollout_steps",
    "net_arch": "hidden",
    "noptepochs": "epochs",
    "nsteps": "rollout_steps",
    "target_kl": "max_kl",
    "vf_coef": "value_weight",
}

_LAYOUT = one_of("channels_first", "channels_last")


class UnknownSettingError(TenonError, TypeError):
    """Also a TypeError, as Python's own complaint about a keyword is."""


def setting(default: Any, kind: Kind, meaning: str, *, structural: bool = False) -> Any:
    """Declares a setting. A structural one shapes the saved arrays, so a load can't change it."""
    metadata = {"kind": kind, "meaning": meaning, "structural": structural}
    return field(default=default, metadata=metadata)


def inherited(parent: Any, name: str, default: Any) -> Any:
    """Declares a parent's setting again, with another default."""
    return field(default=default, metadata=parent.__dataclass_fields__[name].metadata)


def decided(value: T | Auto) -> T:
    """A setting's value where it is known to have been resolved."""
    assert value != "auto"
    return value


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: ClassVar[str]

    learning_rate: float | Linear = setting(
        Linear(3e-4, 3e-5), scheduled(POSITIVE), "Adam's step size"
    )
    gamma: float = setting(0.99, FRACTION, "the discount for each step")
    rollout_steps: int | Auto = setting(
        "auto", AUTO | count(1, 10**7), "steps in each environment between updates"
    )
    max_grad_norm: float | None = setting(
        0.5, POSITIVE | OFF, "a longer gradient is scaled down to this length"
    )
    network: Literal["mlp", "cnn"] | Auto = setting(
        "auto",
        AUTO | one_of("mlp", "cnn"),
        "cnn gives pictures a convolutional encoder; mlp flattens them",
        structural=True,
    )
    picture_layout: PictureLayout | tuple[PictureLayout, ...] | Auto | None = setting(
        "auto",
        AUTO | OFF | _LAYOUT | several(_LAYOUT, "a list with one for each picture"),
        "where a picture's channels are",
        structural=True,
    )
    hidden: tuple[int, ...] = setting(
        (64, 64),
        several(count(1, 16_384), "a list of up to 64 widths from 1 to 16,384, such as 64,64"),
        "the widths of the hidden layers",
        structural=True,
    )
    activation: Activation = setting(
        "tanh", one_of("tanh", "relu"), "the hidden layers' nonlinearity", structural=True
    )
    normalize_observations: bool = setting(
        True, SWITCH, "standardize observations by their running statistics", structural=True
    )
    normalize_rewards: bool = setting(
        True, SWITCH, "divide rewards by the running spread of discounted returns"
    )
    restore_environments: bool = setting(
        True,
        SWITCH,
        "on resuming, repeat the open episodes' actions; turn it off for a real device",
    )

    def __new__(cls, *_: Any, **given: Any) -> Self:
        known = [declared.name for declared in fields(cls)]
        for name in given.keys() - known:
            hint = nearest(FOREIGN_NAMES.get(name, name), known)
            raise UnknownSettingError(
                f"{cls.__name__} has no setting {name!r}."
                + (hint or f" Its settings are: {', '.join(known)}.")
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = declared.metadata["kind"].read(declared.name, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)

    @property
    def needs_context(self) -> bool:
        """Whether a critic is to see more of a game than the policy does."""
        return False

    def _require_default(self, name: str, unless: object, switch: str) -> None:
        """Refuses a setting that was changed although what it belongs to is off."""
        value, default = getattr(self, name), getattr(type(self), name)
        if not unless and default not in (value, _without_length(value)):
            raise TenonError(f"{name} belongs to {switch}, which is off. Set {switch} too.")


def _without_length(value: Any) -> Any:
    return replace(value, steps=None) if isinstance(value, Linear) else value


def where_it_applies(
    settings: Algorithm, name: str, default: T, applies: bool, to: str
) -> T | None:
    """Resolves a setting that only some spaces need, and that is None for the others."""
    given = getattr(settings, name)
    if given != "auto" and (given is not None) != applies:
        fault = "can't be off with" if applies else "can't apply without"
        raise TenonError(f"{name} {fault} {to}. Leave {name} out.")
    return (default if given == "auto" else given) if applies else None


@dataclass(frozen=True, kw_only=True)
class StochasticAlgorithm(Algorithm):
    """An algorithm whose policy is a probability distribution over actions."""

    distribution: Family | Auto | None = setting(
        "auto",
        AUTO | one_of("gaussian", "squashed", "beta") | OFF,
        "the distribution of bounded continuous actions",
        structural=True,
    )


A = TypeVar("A", bound=Algorithm)


def to_plain(algorithm: Algorithm) -> dict[str, Any]:
    """The settings as TOML and JSON can hold them. The dataclass reads them back as they are."""

    def plain(value: Any) -> Any:
        if value is None or isinstance(value, Linear):
            return str(value).lower()
        return list(value) if isinstance(value, tuple) else value

    return {each.name: plain(getattr(algorithm, each.name)) for each in fields(algorithm)}


def schedulable(algorithm: Algorithm) -> dict[str, float | Linear]:
    """The settings that may follow a schedule, but for those that are off."""
    names = [each.name for each in fields(algorithm) if each.metadata["kind"].schedulable]
    return {name: value for name in names if (value := getattr(algorithm, name)) is not None}


def with_schedule_lengths(algorithm: A, steps: int) -> A:
    """Gives `steps` to each schedule that has no length yet."""
    lengths: dict[str, Any] = {
        name: replace(schedule, steps=schedule.steps or steps)
        for name, schedule in schedulable(algorithm).items()
        if isinstance(schedule, Linear)
    }
    return replace(algorithm, **lengths)


def overridden(saved: A, changes: dict[str, Any]) -> A:
    """A saved run's settings with `changes`, none of which may alter the shape of its arrays."""
    wanted = replace(saved, **changes)
    kept: dict[str, Any] = {}
    for declared in fields(saved):
        old, new = getattr(saved, declared.name), getattr(wanted, declared.name)
        # The command that began a run, given again, says "auto" and leaves out schedules' lengths.
        if new == "auto" or new == _without_length(old):
            kept[declared.name] = old
        elif new != old and declared.metadata["structural"]:
            raise TenonError(
                f"{declared.name} can't change from {old!r} to {new!r}, because the saved state "
                "was built for the first. Leave it out, or start a new run."
            )
    return replace(wanted, **kept)


def undecided(settings: A, names: list[str]) -> A:
    """Sets the named settings back to "auto", but for those that shape the saved state."""
    free = [each.name for each in fields(settings) if not each.metadata["structural"]]
    changes: dict[str, Any] = {name: "auto" for name in free if name in names}
    return replace(settings, **changes)
