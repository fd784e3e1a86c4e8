"""The report that holds the findings of a check."""

import re
from dataclasses import dataclass, field

from rich.text import Text


@dataclass
class Report:
    """The findings of a check. A finding that recurs with different numbers is kept only once."""

    facts: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """Findings that would stop or spoil training."""
    warnings: dict[str, str] = field(default_factory=dict)
    """Likely mistakes that don't stop training."""
    notes: dict[str, str] = field(default_factory=dict)
    """Findings that may be intended, or that Tenon handles and other libraries don't."""

    def problem(self, text: str) -> None:
        self.problems.setdefault(_wording(text), plain(text))

    def warning(self, text: str) -> None:
        self.warnings.setdefault(_wording(text), plain(text))

    def note(self, text: str) -> None:
        self.notes.setdefault(_wording(text), plain(text))


def plain(message: object) -> str:
    """Returns a message on one line, without the colour codes that Gymnasium and simulators add."""
    return " ".join(Text.from_ansi(str(message)).plain.removeprefix("WARN: ").split())


def _wording(text: str) -> str:
    """Strips the step, element indices and values from a message, but keeps digits in names."""
    return re.sub(r"^.*? step \d+| at \[.*?\]|array\(.*?\)|(?<![\w\[])-?\d[\d.,e+-]*", "", text)
