"""The argument parser and the flags that the commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tenon.errors import TenonError, nearest
from tenon.settings.declaring import FOREIGN_NAMES
from tenon.settings.values import PATH

PLAYER = "a checkpoint, a run's folder, random, or a rule as FILE.py:function"


class UsageError(TenonError):
    pass


class Parser(argparse.ArgumentParser):
    """A parser that returns only the flags that were given, and has one-line errors."""

    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)
        self._flags: list[str] = []

    def flag(self, name: str, *aliases: str, group: Any = None, **options: Any) -> None:
        flags = [as_flag(each) for each in (name, *aliases)]
        self._flags += flags
        options.setdefault("dest", name)
        (group or self).add_argument(*flags, **options)

    def environment_flags(self) -> None:
        self.flag(
            "env", metavar="ENV", help="a registered id, FILE.py:Name, MODEL.tenon, or FILE.fmu"
        )
        self.flag(
            "env_kwargs",
            nargs="+",
            action="extend",
            metavar="KEY=VALUE",
            help="arguments to make the environment with",
        )
        text = "module:Name or FILE.py:Name to wrap each environment in; repeat it, innermost first"
        self.flag("wrapper", dest="wrappers", action="append", metavar="WRAPPER", help=text)

    def episode_flags(self, episodes: int, seed: str = "the run's, or 0") -> None:
        """Adds the flags for commands that play episodes."""
        self.environment_flags()
        self.parts_flag()
        self.flag("episodes", metavar="N", help=f"how many to play (default: {episodes})")
        self.flag("seed", metavar="N", help=f"chooses the episodes (default: {seed})")
        self.flag("max_steps", metavar="N", help="where to cut an episode")
        self.flag("stochastic", action="store_true", help="sample actions, as in training")
        text = "take the likeliest actions, even where self-play has learnt a mixed strategy"
        self.flag("deterministic", action="store_true", help=text)

    def best_flag(self) -> None:
        self.flag("best", action="store_true", help="take each run's best.tenon, not its latest")

    def opponents_flag(self) -> None:
        self.players_flag("seat", "in a game, another player: random, FILE.py:name or a checkpoint")

    def parts_flag(self) -> None:
        text = "code that no file holds: an encoder, torso or baseline, or a model's reward or cost"
        self.flag("part", nargs="+", action="extend", metavar="NAME=FILE.py:name", help=text)

    def players_flag(self, name: str, meaning: str, group: Any = None) -> None:
        self.flag(
            name, group=group, nargs="+", action="extend", metavar="AGENT=PLAYER", help=meaning
        )

    def read(self, arguments: Sequence[str]) -> dict[str, Any]:
        given, unknown = self.parse_known_args([_with_hyphens(each) for each in arguments])
        if unknown:
            word = unknown[0].partition("=")[0]
            name = word.lstrip("-").replace("-", "_")
            hint = nearest(as_flag(FOREIGN_NAMES.get(name, name)), self._flags)
            raise UsageError(f"{self.prog} has no option {word}.{hint} See {self.prog} --help.")
        return vars(given)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def episode_options(given: dict[str, Any]) -> dict[str, Any]:
    """Converts the flags of `episode_flags` to arguments for an agent's methods."""
    options = {name: given[name] for name in ("episodes", "seed", "max_steps") if name in given}
    if len(asked := given.keys() & {"stochastic", "deterministic"}) > 1:
        raise UsageError("--stochastic and --deterministic contradict each other. Pass one.")
    return options | {"deterministic": "deterministic" in asked if asked else None}


def file_ending_in(given: str, *suffixes: str) -> Path:
    if (path := PATH.read("out", given)).suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"--out takes a file that ends in {' or '.join(suffixes)}, not {path}.")
    return path


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_hyphens(argument: str) -> str:
    """Converts a flag's underscores to hyphens, since OpenAI Baselines writes `--num_env=4`."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else argument
