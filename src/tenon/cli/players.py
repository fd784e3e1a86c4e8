"""Reads the algorithm, or a game's players, from flags and config files."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tenon.cli.parser import UsageError
from tenon.errors import TenonError, brief
from tenon.settings import ALGORITHMS, RandomPlayer, SelfPlay, algorithm_named
from tenon.settings.code import CODE_SETTINGS, OWN
from tenon.settings.declaring import OwnAlgorithm, declared_in, names_of
from tenon.settings.players import POOL_SETTINGS, share_out
from tenon.settings.values import SWITCH, TEXT

FIXED_KINDS = ("random", "function", "saved")


def names_code(value: Any) -> bool:
    # A Windows path has a colon too, but a separator follows it.
    return bool(re.search(r":[^\W\d]\w*$", str(value))) and not str(value).startswith(OWN)


def named_code(text: str) -> Any:
    """Imports and returns the object that `FILE.py:name` or `module:name` names."""
    from tenon.envs import code

    if not names_code(text):
        raise UsageError(f"Name your code as FILE.py:name, not as {brief(text)}.")
    return code.defined_as(text)


def rule_named(text: str) -> Any:
    """Returns the player that `random` or `FILE.py:name` names, or None for any other text."""
    if text.lower() == "random":
        return RandomPlayer()
    return rule_from(text) if names_code(text) else None


def rule_from(text: str) -> Any:
    """Returns the rule that `FILE.py:name` names. A class is called with no arguments."""
    if not isinstance(rule := named_code(text), type):
        return rule
    made = rule()
    # The run's settings then name it in a way that makes it again.
    with suppress(AttributeError):
        made.__name__ = text
    return made


def _own_algorithm(text: str) -> type[OwnAlgorithm]:
    if not (isinstance(kind := named_code(text), type) and issubclass(kind, OwnAlgorithm)):
        raise TenonError(
            f"{text} is no algorithm. Name a built-in one, or your subclass of "
            "tenon.extend.OffPolicy or tenon.extend.PolicyGradient."
        )
    return kind


def code_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that name code, each with that code imported."""
    return {x: named_code(settings[x]) for x in CODE_SETTINGS if names_code(settings.get(x))}


@dataclass
class SeatOptions:
    """The options that were given for one seat, or for all seats."""

    player: str | None = None
    self_play: bool | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    own_algorithm: type[OwnAlgorithm] | None = None
    """The user's class that `player` names, if it is the run's one algorithm."""

    def update(self, table: Mapping[str, Any]) -> None:
        for key, value in table.items():
            if (key := key.replace("-", "_")) in ("alg", "player"):
                self.player = TEXT.read(key, value)
            elif key == "self_play":
                self.self_play = SWITCH.read(key, value)
            elif isinstance(value, Mapping) and key != "limits":
                raise TenonError(f"{key} takes a value, not a table. A seat's is [seats.NAME].")
            else:
                self.settings[key] = value

    @property
    def kind(self) -> str:
        """An algorithm's name, or one of FIXED_KINDS."""
        if self.own_algorithm:
            return self.own_algorithm.name
        text = self.player or "ppo"
        if text.lower() == "random":
            return "random"
        if text.startswith(OWN):
            own = f"FILE.py:{text.removeprefix(OWN)}"
            raise TenonError(f"{text} is an algorithm of your own. Name its code, as --alg {own}.")
        if names_code(text):
            return "function"
        is_folder = text.lower() not in ALGORITHMS and Path(text).is_dir()
        return "saved" if is_folder or re.search(r"[./\\<]", text) else algorithm_named(text).name

    def table(self) -> dict[str, Any]:
        """Returns these options as a table that `update` accepts."""
        said = {"alg": self.player, "self_play": self.self_play}
        return {key: value for key, value in said.items() if value is not None} | self.settings

    def word(self, saved: str) -> str:
        """Describes the player as a checkpoint does, taking unspecified parts from `saved`."""
        kind, _, rest = saved.partition(" ")
        kind = self.kind if self.player else kind
        self_play = bool(rest) if self.self_play is None else self.self_play
        return kind + (" in self-play" if self_play and kind not in FIXED_KINDS else "")

    def setting_names(self, common: Mapping[str, Any]) -> list[str]:
        names = names_of(ALGORITHMS[self.kind], {**common, **self.settings})
        return names + list(POOL_SETTINGS) if self.self_play else names

    def learner(self, settings: Mapping[str, Any]) -> Any:
        pool = {name: value for name, value in settings.items() if name in POOL_SETTINGS}
        for name in () if self.self_play else pool:
            raise TenonError(f"{name} belongs to self_play, which is off. Set self_play too.")
        own = {name: x for name, x in settings.items() if name not in pool}
        algorithm = (self.own_algorithm or ALGORITHMS[self.kind])(**own | code_in(own))
        return SelfPlay(algorithm, **pool) if self.self_play else algorithm

    def fixed_player(self) -> Any:
        for name in self.settings:
            raise TenonError(f"{name} can't apply to {self.player}, which doesn't learn.")
        player = self.player if self.kind == "saved" else rule_named(str(self.player))
        # A run's settings then name it in a way that finds it again.
        with suppress(AttributeError):
            player.written_as = self.player  # type: ignore[union-attr]
        return player


@dataclass
class PlayerOptions:
    common: SeatOptions = field(default_factory=SeatOptions)
    seats: dict[str, SeatOptions] = field(default_factory=dict)

    @classmethod
    def of(cls, config: dict[str, Any], flags: dict[str, Any]) -> Self:
        request, tables, assignments = cls(), config.pop("seats", {}), flags.pop("seat", [])
        if not isinstance(tables, Mapping):
            raise TenonError('seats takes a table, with lines such as A = "ppo".')
        for key, table in tables.items():
            request._wish(key).update(table if isinstance(table, Mapping) else {"player": table})
        request.common.update(config | flags)
        for wish in request.seats.values():
            # A flag overrides the file, even the file's options for a single seat.
            wish.settings = {k: x for k, x in wish.settings.items() if k not in flags}
            if wish.kind not in FIXED_KINDS:
                wish.player = None if "alg" in flags else wish.player
                wish.self_play = None if "self_play" in flags else wish.self_play
        for assignment in assignments:
            target, equals, value = assignment.partition("=")
            if not (target and equals):
                raise UsageError(f"--seat takes AGENT=PLAYER, such as B=dqn, not {brief(target)}.")
            key, dot, name = target.rpartition(".")
            if dot and (key in request.seats or name.replace("-", "_") in _SETTING_NAMES):
                request._wish(key).update({name: value})
            else:
                request._wish(target).update({"player": value})
        if not request.seats and names_code(text := request.common.player):
            request.common.own_algorithm = _own_algorithm(str(text))
        for key, wish in request.seats.items():
            if wish.self_play and wish.kind in FIXED_KINDS:
                raise TenonError(f"self_play can't apply to {key}, since {wish.player} plays it.")
        return request

    def config(self) -> dict[str, Any]:
        """Returns these options in the form of a config file."""
        seats = {key: wish.table() for key, wish in self.seats.items()}
        return self.common.table() | ({"seats": seats} if seats else {})

    @property
    def has_a_timeout(self) -> bool:
        wishes = self.common, *self.seats.values()
        return any(str(x.settings.get("step_timeout")).lower() != "none" for x in wishes)

    def seat(self, key: str) -> SeatOptions:
        """Returns a seat's options. `player` and `self_play` default to the common ones."""
        own = self.seats[key]
        self_play = self.common.self_play if own.self_play is None else own.self_play
        return SeatOptions(own.player or self.common.player, self_play, own.settings)

    def players(self) -> Any:
        """Returns the value to pass to `Agent` as its algorithm."""
        if not self.seats:
            if not self.common.own_algorithm:
                algorithm_named(self.common.player or "ppo")
            return self.common.learner(self.common.settings)
        wishes = {key: self.seat(key) for key in self.seats}
        learners = {key: wish for key, wish in wishes.items() if wish.kind not in FIXED_KINDS}
        if self.common.self_play and not learners:
            raise TenonError("self_play can't apply, since no seat learns. Leave it out.")
        if self.common.player and self.common.kind not in {x.kind for x in wishes.values()}:
            raise TenonError("alg can't apply, since each seat has its player. Leave it out.")
        known = {key: wish.setting_names(self.common.settings) for key, wish in learners.items()}
        shares = share_out(self.common.settings, known)
        return {
            key: wish.learner(shares[key] | wish.settings) if key in known else wish.fixed_player()
            for key, wish in wishes.items()
        }

    def _wish(self, key: str) -> SeatOptions:
        return self.seats.setdefault(key, SeatOptions())


def opponents(assignments: list[str] | None) -> Any:
    return PlayerOptions.of({}, {"seat": assignments}).players() if assignments else None


_SETTING_NAMES = {
    *("alg", "player", "self_play"),
    *POOL_SETTINGS,
    *(each.name for kind in ALGORITHMS.values() for each in declared_in(kind)),
}
