"""What evaluation has found out about how an environment chooses its episodes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Habits:
    """It is kept with the environment, since finding out takes whole episodes."""

    obeys_seed: bool | None = None
    """Whether a seed gives the same episode in a copy that has been used."""
    episodes_vary: bool = True
    """Whether another seed or copy gave another episode. If not, the first days may be alike."""
    longest_trial: int = 0
    """The steps that an episode was allowed in that trial."""
    new_copies_repeat: bool | None = None
    """Whether new copies all begin alike, as those do that walk through their own data."""
    differ_from_the_start: bool = False
    """Whether two tries at one episode that differed did so in their first observation."""
    first_starts: dict[int, Any] = field(default_factory=dict)
    """By seed, how the last evaluation's first episode began."""
    has_warned: bool = False

    @property
    def is_seeded(self) -> bool:
        """Whether the seed alone is known to decide an episode."""
        return bool(self.obeys_seed and self.episodes_vary)

    def forget(self) -> None:
        self.obeys_seed, self.new_copies_repeat, self.first_starts = None, None, {}
        self.episodes_vary = True
