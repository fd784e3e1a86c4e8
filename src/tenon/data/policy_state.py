"""What a policy carries from one step of an episode to the next.

Nothing here changes an array, so NumPy's and JAX's serve alike.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.data.trajectory import Array, Trajectory, View
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation


class PolicyState(NamedTuple):
    """For a batch of episodes. It is empty for a policy that goes by one observation alone."""

    frames: Observation = ()
    """For each leaf, its last few values, oldest first."""
    memory: Array = None
    """The recurrent layer's hidden state."""
    noise: Array = None
    """While exploration noise is held: for how many more steps, and then its uniform numbers."""

    @classmethod
    def blank(cls, interface: Interface) -> Self:
        """For one episode."""
        frames = tuple(np.zeros((1, *leaf.shape), leaf.host_dtype) for leaf in interface.leaves)
        memory = np.zeros((1, interface.memory_width), np.float32)
        return cls(frames if interface.frames > 1 else (), memory if memory.size else None)

    @classmethod
    def joined(cls, several: Sequence[Self], join: Any = np.concatenate) -> Self:
        frames, *others = zip(*several, strict=True)
        joined = (None if each[0] is None else join(each) for each in others)
        return cls(tuple(map(join, zip(*frames, strict=True))), *joined)

    @property
    def is_empty(self) -> bool:
        return not self.frames and self.memory is None and self.noise is None

    def row(self, index: int) -> Self:
        others = (None if each is None else each[index, None] for each in self[1:])
        return type(self)(tuple(stack[index, None] for stack in self.frames), *others)

    def taken_over_by(self, blank: Self) -> Self:
        """For a player that may hold noise where the last one didn't, or the other way round."""
        is_alike = (self.noise is None) == (blank.noise is None)
        return self if is_alike else self._replace(noise=blank.noise)

    def holding(self, fresh: Array, starting: Array) -> Self:
        """With the `fresh` noise where the old has run out, or where an episode begins."""
        arrays, left = starting.__array_namespace__(), self.noise[:, :1] - 1
        kept = arrays.concat([left, self.noise[:, 1:]], axis=1)
        return self._replace(noise=arrays.where(starting[:, None] | (left < 1), fresh, kept))

    def step(
        self, decide: Callable[[View], Array], view: View, starting: Array
    ) -> tuple[Self, Array, Self]:
        """Has a policy act, as everything that plays one does.

        `decide` gives rows that end with the new hidden state. The result is the state that it was
        shown, its rows without that end, and the state to go on with.
        """
        if not self.frames and self.memory is None:
            return self, decide(view), self
        seen = self.seeing(view, starting)
        rows = decide(seen.shown(view))
        if self.memory is None:
            return seen, rows, seen
        width = self.memory.shape[-1]
        return seen, rows[..., :-width], seen._replace(memory=rows[..., -width:])

    def shown(self, view: View) -> View:
        return View(self.frames or view.observation, view.mask, view.context, self.memory)

    def reaching(self, view: View, starting: Array) -> View:
        """The next view of the same episodes, so that a time limit bootstraps with the memory."""
        return self.seeing(view, starting & False).shown(view)

    def seeing(self, view: View, starting: Array) -> Self:
        """With one more observation. An episode's first clears the memory, and fills the stack."""
        arrays = starting.__array_namespace__()
        before = (slice(None),) * starting.ndim

        def anew(first: Any, later: Array) -> Array:
            chosen = starting[..., *(None,) * (later.ndim - starting.ndim)]
            return arrays.where(chosen, first, later)

        def pushed(stack: Array, leaf: Array) -> Array:
            newest, older = leaf[*before, None], stack[*before, 1:]
            return anew(newest, arrays.concat([older, newest], axis=starting.ndim))

        frames = tuple(map(pushed, self.frames, view.observation))
        return type(self)(frames, None if self.memory is None else anew(0, self.memory), self.noise)


def noise_to_hold(shape: tuple[int, ...], most: int, rng: np.random.Generator) -> np.ndarray:
    """For `PolicyState.holding`. One draw in n lasts n steps or more (Dabney et al., 2021).

    Each step's own noise stays uniform, so a policy acts with the chances that it always had.
    """
    noise = rng.random(shape, np.float32)
    noise[..., 0] = np.minimum(1 // (1 - noise[..., 0]), most)
    return noise


def with_states(played: Trajectory, seen: PolicyState, after: PolicyState) -> Trajectory:
    """As the policy met it, given the two states of each of its steps."""
    next_view = after.reaching(played.next_view, played.valid)
    return played._replace(view=seen.shown(played.view), next_view=next_view)
