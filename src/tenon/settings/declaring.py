"""The machinery that declares settings, checks them, and changes them by name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import Field, InitVar, dataclass, field, fields, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

from tenon.errors import TenonError, nearest
from tenon.settings.code import OWN
from tenon.settings.schedules import Linear
from tenon.settings.values import PLAIN, Kind

T = TypeVar("T")
Auto = Literal["auto"]

# What Stable-Baselines3 and OpenAI Baselines call the same things.
FOREIGN_NAMES = {
    "batch_size": "minibatch_size",
    "learning_starts": "warmup_steps",
    "target_update_interval": "target_interval",
    "train_freq": "rollout_steps",
    "gradient_steps": "updates_per_step",
    "activation_fn": "activation",
    "features_extractor_class": "encoder",
    **dict.fromkeys(
        ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), "epsilon"
    ),
    "clip_range": "clip",
    "cliprange": "clip",
    "ent_coef": "entropy_bonus",
    "lstm_hidden_size": "memory_size",
    "n_stack": "frame_stack",
    "lam": "gae_lambda",
    "lr": "learning_rate",
    "n_epochs": "epochs",
    "n_steps": "rollout_steps",
    "net_arch": "hidden",
    "noptepochs": "epochs",
    "nsteps": "rollout_steps",
    "action_noise": "exploration_noise",
    "target_policy_noise": "target_noise",
    "target_kl": "max_kl",
    "vf_coef": "value_weight",
}


class UnknownSettingError(TenonError, TypeError):
    """Also a TypeError, as Python's own complaint about a keyword is."""


def setting(
    default: Any,
    kind: Kind,
    meaning: str,
    *,
    structural: bool | Callable[[Any], Any] = False,
    positional: bool = False,
) -> Any:
    """Declares a setting. A structural one shapes the saved arrays, so a load can't change it.

    Where only a part of its value does, `structural` is a function that gives that part.
    """
    metadata = {"kind": kind, "meaning": meaning, "structural": structural}
    return field(default=default, metadata=metadata, kw_only=not positional)


def inherited(parent: Any, name: str, default: Any) -> Any:
    """Declares a parent's setting again, with another default."""
    return field(default=default, metadata=parent.__dataclass_fields__[name].metadata)


def _kind(declared: Field[Any]) -> Kind:
    """A user's own algorithm declares its settings as ordinary fields."""
    return declared.metadata.get("kind", PLAIN)


def decided(value: T | Auto) -> T:
    """A setting's value where it is known to have been resolved."""
    assert value != "auto"
    return value


class _Names(frozenset[str]):
    """Of the settings that were given."""


ALGORITHMS: dict[str, type["Settings"]] = {}
"""The built-in ones. A class in this package is entered when it declares a `name`."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One of them may hold another's settings, which then also go by their own names."""

    name: ClassVar[str]

    if TYPE_CHECKING:
        _given: ClassVar[frozenset[str]]
    else:
        # The names that the user gave. As an InitVar it is no field, yet `replace` passes it on.
        _given: InitVar[frozenset[str]] = _Names()

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        # `replace` passes its changes first, and then `_given` and the other fields in their order.
        given = frozenset(takewhile(lambda name: name != "_given", arguments))
        require_known(cls.__name__, given, cls._names(arguments))
        settings = super().__new__(cls)
        object.__setattr__(settings, "_given", _Names(given.union(arguments.get("_given", ()))))
        return settings

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls) and cls.__module__.startswith("tenon.settings."):
            ALGORITHMS[cls.name] = cls
        # A dataclass hands `_given` to `__post_init__`, which a subclass shouldn't have to expect.
        check: Any = cls.__post_init__
        if check.__module__ != __name__:

            def without_given(self: Any, *values: Any) -> None:
                check(self, *(x for x in values if not isinstance(x, _Names)))

            cls.__post_init__ = without_given  # type: ignore[method-assign]

    def __post_init__(self, *_: Any) -> None:
        for declared in fields(self):
            value = _kind(declared).read(declared.name, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)

    @classmethod
    def _names(cls, given: dict[str, Any]) -> list[str]:
        """The settings that there are, when these are given."""
        return [declared.name for declared in fields(cls)]

    def _require_default(self, name: str, unless: object, switch: str) -> None:
        """Refuses a setting that was changed although what it belongs to is off."""
        if not unless:
            vars(self).setdefault("_switched_off", set()).add(name)
        value, default = getattr(self, name), getattr(type(self), name)
        if not unless and default not in (value, _without_length(value)):
            raise TenonError(f"{name} belongs to {switch}, which is off. Set {switch} too.")


class OwnAlgorithm(Settings):
    """The base of a user's algorithm, whose own fields are settings too."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = OWN + cls.__name__

    def __post_init__(self, *_: Any) -> None:
        kind = type(self)
        if "__dataclass_fields__" not in vars(kind) and vars(kind).get("__annotations__"):
            raise TenonError(
                f"The fields of {kind.__name__} would be no settings. Put "
                "@dataclass(frozen=True, kw_only=True) above it."
            )
        super().__post_init__()


def is_an_algorithm(settings: Any) -> bool:
    """Any other subclass of settings would be saved, and then loaded as its parent."""
    return isinstance(settings, OwnAlgorithm) or type(settings) in ALGORITHMS.values()


A = TypeVar("A", bound=Settings)


def require_known(whose: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in set(given).difference(known):
        hint = nearest(FOREIGN_NAMES.get(name, name), known)
        raise UnknownSettingError(
            f"{whose} has no setting {name!r}."
            + (hint or f" Its settings are: {', '.join(known)}.")
        )


def names_of(kind: type[Settings], given: dict[str, Any]) -> list[str]:
    return kind._names(given)


def _declarations(settings: Settings) -> Iterator[tuple[Field[Any], Any]]:
    """Each setting with its value. Held settings appear as their name, and then one by one."""
    for declared in fields(settings):
        value = getattr(settings, declared.name)
        if isinstance(value, Settings):
            yield declared, value.name
            yield from _declarations(value)
        else:
            yield declared, value


def by_name(settings: Settings) -> dict[str, Any]:
    return {declared.name: value for declared, value in _declarations(settings)}


def switched_off(settings: Settings) -> set[str]:
    """The settings that belong to something which is off."""
    held = [switched_off(x) for x in vars(settings).values() if isinstance(x, Settings)]
    return set(vars(settings).get("_switched_off", ())).union(*held)


def _without_length(value: Any) -> Any:
    return replace(value, steps=None) if isinstance(value, Linear) else value


def where_it_applies(settings: Settings, name: str, default: T, applies: bool, to: str) -> T | None:
    """Resolves a setting that only some spaces need, and that is None for the others."""
    given = getattr(settings, name)
    if given != "auto" and (given is not None) != applies:
        fault = "can't be off with" if applies else "can't apply without"
        raise TenonError(f"{name} {fault} {to}. Leave {name} out.")
    return (default if given == "auto" else given) if applies else None


def plain(value: Any) -> Any:
    """A setting as TOML and JSON can hold it."""
    if isinstance(value, Settings):
        return value.name
    if isinstance(value, tuple):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bool | int | float | str):
        return value
    return "none" if value is None else str(value)


def to_plain(settings: Settings) -> dict[str, Any]:
    """The class reads these back as they are."""
    return {name: plain(value) for name, value in by_name(settings).items()}


def schedulable(settings: Settings) -> dict[str, float | Linear]:
    """The settings that may follow a schedule, but for those that are off."""
    return {
        declared.name: value
        for declared, value in _declarations(settings)
        if _kind(declared).schedulable and value not in (None, "auto")
    }


def with_schedule_lengths(settings: A, steps: int) -> A:
    """Gives `steps` to each schedule that has no length yet."""
    lengths: dict[str, Any] = {
        name: replace(schedule, steps=steps)
        for name, schedule in schedulable(settings).items()
        if isinstance(schedule, Linear) and schedule.steps is None
    }
    return replace(settings, **lengths)


def given_names(settings: Settings) -> frozenset[str]:
    """The settings that the user chose, even if as their default. "auto" is no choice."""
    held = [given_names(x) for x in vars(settings).values() if isinstance(x, Settings)]
    values = by_name(settings)
    return frozenset(x for x in settings._given if values.get(x) != "auto").union(*held)


def remember_given(settings: Settings, names: Collection[str] | None) -> None:
    """For settings read from a file. One that doesn't say has only their values to go by."""
    if names is None:
        names = [each.name for each, value in _declarations(settings) if value != each.default]
    for each in (settings, *(x for x in vars(settings).values() if isinstance(x, Settings))):
        object.__setattr__(each, "_given", _Names(names))


def not_given(settings: Settings, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that are for a setting that there is, and that the user didn't choose."""
    free = by_name(settings).keys() - given_names(settings)
    return {name: x for name, x in values.items() if name in free}


def with_other_defaults(settings: A, defaults: Mapping[str, Any]) -> A:
    """They then count as given, so that no later default replaces them."""
    return replace(settings, **not_given(settings, defaults))


def with_provisional(settings: A, values: Mapping[str, Any]) -> A:
    """With values that don't count as given, so Tenon may choose others for another agent."""
    changed = replace(settings, **values)
    remember_given(changed, given_names(settings) - values.keys())
    return changed


def overridden(saved: A, changes: dict[str, Any]) -> A:
    """A saved run's settings with `changes`, none of which may alter the shape of its arrays."""
    changes = dict(changes)
    for declared, old in _declarations(saved):
        if (name := declared.name) not in changes:
            continue
        new = _kind(declared).read(name, changes[name])
        if isinstance(new, Settings) and isinstance(changes[name], str):
            new = new.name
        # The command that began a run, given again, says "auto" and leaves out schedules' lengths.
        if new in ("auto", old, _without_length(old)):
            del changes[name]
        elif (part := declared.metadata.get("structural")) and (
            part is True or part(new) != part(old)
        ):
            raise TenonError(
                f"{name} can't change from {old!r} to {new!r}, because the saved state "
                "was built for the first. Leave it out, or start a new run."
            )
    return replace(saved, **changes)


def undecided(settings: A, names: list[str]) -> A:
    """Sets the named settings back to "auto", but for those that shape the saved state."""
    free = [each.name for each, _ in _declarations(settings) if not each.metadata.get("structural")]
    changes: dict[str, Any] = {name: "auto" for name in free if name in names}
    return replace(settings, **changes)
