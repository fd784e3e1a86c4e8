"""What an examination has found."""

import re
from dataclasses import dataclass, field


@dataclass
class Report:
    """Findings are kept by their wording, so one that recurs with other numbers is told once."""

    facts: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """What may be meant, or what Tenon copes with and other libraries don't."""

    def problem(self, text: str) -> None:
        self.problems.setdefault(_wording(text), text)

    def note(self, text: str) -> None:
        self.notes.setdefault(_wording(text), text)


def _wording(text: str) -> str:
    """Without the step, an element's place and any values, but with the digits in names."""
    return re.sub(r"^.*? step \d+| at \[.*?\]|array\(.*?\)|(?<![\w\[])-?\d[\d.,e+-]*", "", text)
