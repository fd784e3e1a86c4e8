"""What an examination has found."""

import re
from dataclasses import dataclass, field

from rich.text import Text


@dataclass
class Report:
    """Findings are kept by their wording, so one that recurs with other numbers is told once."""

    facts: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """What training would refuse, or be spoilt by."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What is likely a mistake, though training goes on."""
    notes: dict[str, str] = field(default_factory=dict)
    """What may be meant, or what Tenon copes with and other libraries don't."""

    def problem(self, text: str) -> None:
        self.problems.setdefault(_wording(text), plain(text))

    def warning(self, text: str) -> None:
        self.warnings.setdefault(_wording(text), plain(text))

    def note(self, text: str) -> None:
        self.notes.setdefault(_wording(text), plain(text))


def plain(message: object) -> str:
    """On one line, and without the colours that Gymnasium and many simulators put in."""
    return " ".join(Text.from_ansi(str(message)).plain.removeprefix("WARN: ").split())


def _wording(text: str) -> str:
    """Without the step, an element's place and any values, but with the digits in names."""
    return re.sub(r"^.*? step \d+| at \[.*?\]|array\(.*?\)|(?<![\w\[])-?\d[\d.,e+-]*", "", text)
