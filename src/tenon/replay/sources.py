"""The sources that an off-policy learner's batches are drawn from."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tenon.replay.buffer import ReplayBuffer
from tenon.replay.transforms import Transform

# Beside other sources, a batch takes at most this share of the steps collected so far. A small
# replay buffer would otherwise be memorized.
_LARGEST_SHARE_OF_REPLAY = 1 / 8


class Draw(NamedTuple):
    """The rows that one source contributes to several batches."""

    source: ReplayBuffer
    rows: np.ndarray
    """The row numbers, with the shape `[batch, sequence]`."""
    weights: np.ndarray
    transforms: Sequence[Transform] = ()
    is_logged: bool = False


class SampleSource(Protocol):
    """A store of steps that is mixed into every batch, beside the learner's own replay buffer."""

    @property
    def share(self) -> float:
        """The fraction of a batch that it fills."""

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Draw: ...


def shares_of(size: int, sources: Sequence[SampleSource], collected: float) -> list[int]:
    """Divides a batch's rows. Returns the replay buffer's number, and then each source's.

    While few rows have been `collected`, the sources fill the rest, in proportion to their shares.
    """
    if not sources:
        return [size]
    shares = np.cumsum([source.share for source in sources])
    own = min(size - round(shares[-1] * size), int(_LARGEST_SHARE_OF_REPLAY * collected))
    return [own, *np.diff(np.round(shares / shares[-1] * (size - own)), prepend=0).astype(int)]
