"""What evaluation has found out about how an environment chooses its episodes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Habits:
    """It is kept with the environment, since finding out takes whole episodes."""

    obeys_seed: bool | None = None
    """Whether a seed gives the same episode in a copy that has been used."""
    new_copies_repeat: bool | None = None
    """Whether new copies all begin alike, as those do that walk through their own data."""
    differ_from_the_start: bool = False
    """Whether two tries at one episode that differed did so in their first observation."""
    first_starts: dict[int, Any] = field(default_factory=dict)
    """By seed, how the last evaluation's first episode began."""
    has_warned: bool = False

    def forget(self) -> None:
        self.obeys_seed, self.new_copies_repeat, self.first_starts = None, None, {}
