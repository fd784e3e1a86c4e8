"""Declares settings, checks them, and changes them by name.

A setting that depends on the task is "auto" until `tenon.resolving` chooses its value. The result
lists those choices in its field `chosen`, so `request_of` can undo them for another task.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from itertools import takewhile
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from tenon.errors import TenonError, nearest
from tenon.settings.code import OWN
from tenon.settings.schedules import Linear
from tenon.settings.values import AUTO, PLAIN, Kind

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
FOREIGN_ADVICE = {
    "policy_kwargs": (
        " Pass its entries as settings: net_arch as hidden and critic_hidden, activation_fn as "
        'activation="relu", and features_extractor_class as encoder.'
    ),
    "use_sde": ' For exploration noise that is smooth in time, pass noise_color="pink".',
}


class UnknownSettingError(TenonError, TypeError):
    """An unknown keyword. It is also a TypeError, as Python's own complaint about one is."""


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


def automatic(
    usual: Any, kind: Kind, meaning: str, *, structural: bool | Callable[[Any], Any] = False
) -> Any:
    """Declares a setting that is "auto", and becomes `usual` unless a rule gives another value."""
    metadata = {"kind": kind, "meaning": meaning, "structural": structural, "usual": usual}
    return field(default="auto", metadata=metadata, kw_only=True)


def inherited(parent: Any, name: str, default: Any) -> Any:
    """Declares a parent's setting again, with another default or usual value."""
    metadata = parent.__dataclass_fields__[name].metadata
    if "usual" in metadata:
        return field(default="auto", metadata={**metadata, "usual": default})
    return field(default=default, metadata=metadata)


def kind_of(declared: Field[Any]) -> Kind:
    """Returns what a setting accepts. A user's own algorithm declares plain fields."""
    kind = declared.metadata.get("kind", PLAIN)
    return AUTO | kind if "usual" in declared.metadata else kind


def usual_value(declared: Field[Any]) -> Any:
    """Returns a setting's value where no rule applies. It is "auto" if that is always computed."""
    return declared.metadata.get("usual", declared.default)


def declared_in(settings: Any) -> list[Field[Any]]:
    """Returns the fields of an algorithm, or of its class, that are settings."""
    return [declared for declared in fields(settings) if declared.name != "chosen"]


def decided(value: T | Auto) -> T:
    """Returns a setting's value where it is known to have been resolved."""
    assert value != "auto"
    return value


class Choice(NamedTuple):
    """A value that Tenon chose for a setting, in the place of what was asked for."""

    name: str
    asked: Any
    value: Any


class Choices(tuple[Choice, ...]):
    """Tenon's choices in one set of settings. They are shown, and looked up, by name."""

    def __contains__(self, name: object) -> bool:
        return any(choice.name == name for choice in self)

    def __repr__(self) -> str:
        return repr(tuple(choice.name for choice in self))


ALGORITHMS: dict[str, type["Settings"]] = {}
"""The built-in algorithms. A class in this package is entered when it declares a `name`."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An algorithm's settings. One may hold another's, which then also go by their own names."""

    name: ClassVar[str]
    default_copies: ClassVar[int] = 8
    """The default number of parallel environments."""

    chosen: Choices = field(default=Choices(), compare=False)
    """The settings whose values Tenon chose for a task. It is empty in a request."""

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        others = (x.name for x in cls.__dataclass_fields__.values() if "InitVar" in str(x.type))
        require_known(cls.__name__, arguments.keys() - {"chosen", *others}, cls._names(arguments))
        settings = super().__new__(cls)
        # `replace` puts the caller's changes before the fields that it copies, of which `chosen` is
        # the first. A change is the user's even if it equals what Tenon chose.
        vars(settings)["_changed"] = set(takewhile(lambda name: name != "chosen", arguments))
        return settings

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls) and cls.__module__.startswith("tenon.settings."):
            ALGORITHMS[cls.name] = cls

    def __post_init__(self) -> None:
        for declared in declared_in(self):
            value = kind_of(declared).read(declared.name, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
        changed = vars(self).pop("_changed", ())
        choices = (Choice(*each) for each in self.chosen if each[0] not in changed)
        kept = Choices(x for x in choices if getattr(self, x.name, x.asked) == x.value)
        object.__setattr__(self, "chosen", kept)

    @classmethod
    def _names(cls, given: dict[str, Any]) -> list[str]:
        """Returns the settings that there are, when these are given."""
        return [declared.name for declared in declared_in(cls)]

    def _require_default(self, name: str, unless: object, switch: str) -> None:
        """Refuses a setting that was changed although what it belongs to is off."""
        value, usual = getattr(self, name), usual_value(self.__dataclass_fields__[name])
        is_the_users = value != "auto" and all(x.name != name for x in self.chosen)
        if not unless and is_the_users and usual not in (value, without_length(value)):
            raise TenonError(f"{name} belongs to {switch}, which is off. Set {switch} too.")


class OwnAlgorithm(Settings):
    """The base of a user's algorithm, whose own fields are settings too."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = OWN + cls.__name__
        if "chosen" in vars(cls).get("__annotations__", ()):
            raise TenonError(f"{cls.__name__} has a field chosen, as all settings do. Rename it.")

    def __post_init__(self) -> None:
        kind = type(self)
        if "__dataclass_fields__" not in vars(kind) and vars(kind).get("__annotations__"):
            raise TenonError(
                f"The fields of {kind.__name__} would be no settings. Put "
                "@dataclass(frozen=True, kw_only=True) above it."
            )
        super().__post_init__()


def is_an_algorithm(settings: Any) -> bool:
    """Says whether the settings can be trained. Any other subclass would load as its parent."""
    return isinstance(settings, OwnAlgorithm) or type(settings) in ALGORITHMS.values()


A = TypeVar("A", bound=Settings)


def hint_for(name: str, known: Iterable[str]) -> str:
    """Returns a sentence on what to write in place of an unknown setting, or "" if none fits."""
    return FOREIGN_ADVICE.get(name) or nearest(FOREIGN_NAMES.get(name, name), known)


def require_known(whose: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in set(given).difference(known):
        hint = hint_for(name, known)
        raise UnknownSettingError(
            f"{whose} has no setting {name!r}."
            + (hint or f" Its settings are: {', '.join(known)}.")
        )


def names_of(kind: type[Settings], given: dict[str, Any]) -> list[str]:
    return kind._names(given)


def _held(settings: Settings) -> dict[str, Settings]:
    return {name: x for name, x in vars(settings).items() if isinstance(x, Settings)}


def declarations(settings: Settings) -> Iterator[tuple[Field[Any], Any]]:
    """Yields each setting with its value. Held settings come as their name, and then one by one."""
    for declared in declared_in(settings):
        value = getattr(settings, declared.name)
        if isinstance(value, Settings):
            yield declared, value.name
            yield from declarations(value)
        else:
            yield declared, value


def by_name(settings: Settings) -> dict[str, Any]:
    return {declared.name: value for declared, value in declarations(settings)}


def choices_in(settings: Settings) -> dict[str, Choice]:
    """Returns what Tenon chose in the settings, and in any that they hold."""
    held = (choice for each in _held(settings).values() for choice in choices_in(each).values())
    return {choice.name: choice for choice in (*settings.chosen, *held)}


def with_choices(settings: A, values: Mapping[str, Any]) -> A:
    """Returns the settings with `values`, which count as Tenon's choices and not as the user's."""
    asked = by_name(settings) | {x.name: x.asked for x in choices_in(settings).values()}
    return marked(replace(settings, **values), {name: asked[name] for name in values})


def marked(settings: A, asked: Mapping[str, Any]) -> A:
    """Returns the settings, with those in `asked` noted as choices that replaced those values."""
    choices = {choice.name: choice for choice in settings.chosen}
    for declared in (each for each in declared_in(settings) if each.name in asked):
        wish, value = asked[declared.name], getattr(settings, declared.name)
        # An older file may call a setting automatic that this algorithm gives a plain default.
        if wish == "auto" and declared.default != "auto":
            continue
        choices[declared.name] = Choice(
            declared.name, kind_of(declared).read(declared.name, wish), value
        )
    held: dict[str, Any] = {name: marked(each, asked) for name, each in _held(settings).items()}
    return replace(settings, **held, chosen=Choices(sorted(choices.values())))


def request_of(settings: A) -> A:
    """Returns what the user asked for: the settings without Tenon's choices."""
    asked = {choice.name: choice.asked for choice in choices_in(settings).values()}
    return replace(settings, **asked) if asked else settings


def assuming(settings: A, values: Mapping[str, Any] = {}) -> A:
    """Returns a request with `values`, and usual values for its other "auto" ones, unchecked.

    It serves to ask what a task would be like before all settings are resolved.
    """
    view = object.__new__(type(settings))
    vars(view).update(vars(settings))
    for declared in declared_in(settings):
        value = values.get(declared.name, getattr(settings, declared.name))
        if isinstance(value, Settings):
            value = assuming(value, values)
        elif value == "auto":
            value = usual_value(declared)
        vars(view)[declared.name] = value
    return view


def without_length(value: Any) -> Any:
    return replace(value, steps=None) if isinstance(value, Linear) else value


def where_it_applies(settings: Settings, name: str, default: T, applies: bool, to: str) -> T | None:
    """Resolves a setting that only some spaces need, and that is None for the others."""
    given = getattr(settings, name)
    if given != "auto" and (given is not None) != applies:
        fault = "can't be off with" if applies else "can't apply without"
        raise TenonError(f"{name} {fault} {to}. Leave {name} out.")
    return (default if given == "auto" else given) if applies else None


def plain(value: Any) -> Any:
    """Returns a setting's value as TOML and JSON can hold it."""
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
    """Returns all values as plain data, which the class takes as its arguments."""
    return {name: plain(value) for name, value in by_name(settings).items()}


def schedulable(settings: Settings) -> dict[str, float | Linear]:
    """Returns the settings that may follow a schedule, except for those that are off."""
    return {
        declared.name: value
        for declared, value in declarations(settings)
        if declared.metadata.get("kind", PLAIN).schedulable and not isinstance(value, str | None)
    }


def overridden(saved: A, changes: dict[str, Any]) -> A:
    """Returns a saved run's settings with `changes`, which must leave its arrays' shapes alone."""
    changes = dict(changes)
    for declared, old in declarations(saved):
        if (name := declared.name) not in changes:
            continue
        new = kind_of(declared).read(name, changes[name])
        if isinstance(new, Settings) and isinstance(changes[name], str):
            new = new.name
        # The command that began a run, given again, says "auto" and leaves out schedules' lengths.
        # A length that the user gives is theirs, though, even if Tenon chose the same.
        has_a_length = isinstance(new, Linear) and new.steps is not None
        if new in ("auto", old, without_length(old)) and not has_a_length:
            del changes[name]
        elif (part := declared.metadata.get("structural")) and (
            part is True or part(new) != part(old)
        ):
            raise TenonError(
                f"{name} can't change from {old!r} to {new!r}, because the saved state "
                "was built for the first. Leave it out, or start a new run."
            )
    return replace(saved, **changes)
