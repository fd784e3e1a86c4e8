"""Records what evaluation has learned about how an environment chooses its episodes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Habits:
    """Findings on whether an environment repeats, cached because they cost whole episodes."""

    obeys_seed: bool | None = None
    """Whether a seed reproduces its episode in an instance that has already been used."""
    episodes_vary: bool = True
    """Whether another seed or instance gave a different episode.

    If not, the environment may be stepping through data whose first episodes happen to be alike.
    """
    longest_trial: int = 0
    """The highest step limit that episodes have had in the trial for `obeys_seed`."""
    new_copies_repeat: bool | None = None
    """Whether new instances all start alike, as when each steps through its own data set."""
    differ_from_the_start: bool = False
    """Whether the last two runs of one episode already differed in their first observation."""
    first_starts: dict[int, Any] = field(default_factory=dict)
    """How the first evaluation episode began, for each evaluation seed."""
    has_warned: bool = False

    @property
    def is_seeded(self) -> bool:
        """Whether the seed alone is known to determine an episode."""
        return bool(self.obeys_seed and self.episodes_vary)

    def forget(self) -> None:
        self.obeys_seed, self.new_copies_repeat, self.first_starts = None, None, {}
        self.episodes_vary = True
