"""What the commands' parsers share."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from tenon.errors import TenonError, nearest
from tenon.settings.declaring import FOREIGN_NAMES


class UsageError(TenonError):
    pass


class Parser(argparse.ArgumentParser):
    """Its result holds only the flags that were given, and its complaints are one line long."""

    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **options)
        self._flags: list[str] = []

    def flag(self, name: str, *aliases: str, group: Any = None, **options: Any) -> None:
        flags = [as_flag(each) for each in (name, *aliases)]
        self._flags += flags
        (group or self).add_argument(*flags, dest=name, **options)

    def environment_flags(self) -> None:
        self.flag("env", metavar="ENV", help="a registered id, or FILE.py:Name")
        self.flag(
            "env_kwargs",
            nargs="+",
            action="extend",
            metavar="KEY=VALUE",
            help="arguments to make the environment with",
        )

    def parts_flag(self) -> None:
        text = "your own encoder, torso, distribution or algorithm, which a checkpoint doesn't hold"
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


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_hyphens(argument: str) -> str:
    """OpenAI Baselines writes `--num_env=4`."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else argument
