"""Settings whose value is the user's own code. A file holds only its name."""

from dataclasses import dataclass
from typing import Any

from tenon.errors import TenonError
from tenon.settings.values import Kind

OWN = "own:"
"""The prefix that marks the name of a user's code in a file."""

CODE_SETTINGS = ("encoder", "torso", "distribution", "addition")


@dataclass(frozen=True, eq=False)
class Code:
    """A hashable wrapper for a user's code. Compilation needs settings to be hashable."""

    name: str
    value: Any = None
    """The code itself, or None if only its name is known."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.name == other.name and self.value is other.value

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return OWN + self.name

    def supplied(self, setting: str) -> Any:
        if self.value is None:
            raise TenonError(
                f"{setting} is {self}, which is only the name of your code. Pass the code itself, "
                f"or --{setting} FILE.py:name."
            )
        return self.value


def _code(value: Any) -> Code:
    if isinstance(value, Code):
        return value
    if isinstance(value, str) and value.startswith(OWN):
        return Code(value.removeprefix(OWN))
    if not callable(value):
        raise TypeError(value)
    return Code(getattr(value, "__name__", type(value).__name__), value)


def code(expected: str) -> Kind:
    return Kind(expected, _code)
