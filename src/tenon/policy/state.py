"""The state that a policy carries from one step of an episode to the next.

Nothing here modifies an array in place, so the code works on both NumPy and JAX arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.replay.trajectory import Array, Trajectory, View
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation


class PolicyState(NamedTuple):
    """A policy's state in a batch of episodes. It is empty if the policy keeps nothing."""

    frames: Observation = ()
    """The frame stack: the last few values of each observation leaf, oldest first."""
    memory: Array = None
    """The recurrent layer's hidden state."""
    noise: Array = None
    """Held exploration noise: the number of steps left to hold it, then its uniform numbers."""

    @classmethod
    def blank(cls, interface: Interface) -> Self:
        """Returns the initial state for one episode."""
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
        """Adds or drops held noise to match `blank`, the initial state of the next player."""
        is_alike = (self.noise is None) == (blank.noise is None)
        return self if is_alike else self._replace(noise=blank.noise)

    def holding(self, fresh: Array, starting: Array) -> Self:
        """Counts held noise down, and takes `fresh` noise where it expires or an episode begins."""
        arrays, left = starting.__array_namespace__(), self.noise[:, :1] - 1
        kept = arrays.concat([left, self.noise[:, 1:]], axis=1)
        return self._replace(noise=arrays.where(starting[:, None] | (left < 1), fresh, kept))

    def shown(self, view: View) -> View:
        return View(self.frames or view.observation, view.mask, view.context, self.memory)

    def reaching(self, view: View, starting: Array) -> View:
        """Returns the next observation with its frames and memory, to bootstrap at a time limit."""
        return self.seeing(view, starting & False).shown(view)

    def seeing(self, view: View, starting: Array) -> Self:
        """Adds an observation. An episode's first one clears the memory and fills the stack."""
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
    """Draws noise for `PolicyState.holding`, and how long to hold it (Dabney et al., 2021).

    One draw in n lasts n steps or more, up to `most`. Each step's noise is still uniform, so the
    policy's action probabilities don't change.
    """
    noise = rng.random(shape, np.float32)
    noise[..., 0] = np.minimum(1 // (1 - noise[..., 0]), most)
    return noise


def with_states(played: Trajectory, seen: PolicyState, after: PolicyState) -> Trajectory:
    """Adds frames and memory to a trajectory, from the states before and after each action."""
    next_view = after.reaching(played.next_view, played.valid)
    return played._replace(view=seen.shown(played.view), next_view=next_view)
