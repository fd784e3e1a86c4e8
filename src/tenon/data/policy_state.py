"""What a policy carries from one step of an episode to the next.

Nothing here changes an array, so NumPy's and JAX's serve alike.
"""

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

    @classmethod
    def blank(cls, interface: Interface) -> Self:
        """For one episode."""
        frames = tuple(np.zeros((1, *leaf.shape), leaf.dtype) for leaf in interface.leaves)
        memory = np.zeros((1, interface.memory_width), np.float32)
        return cls(frames if interface.frames > 1 else (), memory if memory.size else None)

    @classmethod
    def joined(cls, several: list[Self], join: Any = np.concatenate) -> Self:
        frames, memories = zip(*several, strict=True)
        memory = None if memories[0] is None else join(memories)
        return cls(tuple(map(join, zip(*frames, strict=True))), memory)

    @property
    def is_empty(self) -> bool:
        return not self.frames and self.memory is None

    def repeated(self, count: int) -> Self:
        return self.joined([self] * count)

    def seeing(self, view: View, starting: Array) -> Self:
        """With one more observation. An episode's first clears the memory, and fills the stack."""
        arrays = starting.__array_namespace__()
        before = (slice(None),) * starting.ndim

        def anew(first: Any, later: Array) -> Array:
            return arrays.where(
                starting[..., *(None,) * (later.ndim - starting.ndim)], first, later
            )

        def pushed(stack: Array, leaf: Array) -> Array:
            newest = leaf[*before, None]
            older = stack[*before, 1:]
            return anew(newest, arrays.concat([older, newest], axis=starting.ndim))

        frames = tuple(map(pushed, self.frames, view.observation))
        return type(self)(frames, None if self.memory is None else anew(0, self.memory))

    def shown(self, view: View) -> View:
        """What the policy is to get, once `seeing` has had the view."""
        return View(self.frames or view.observation, view.mask, view.context, self.memory)

    def after(self, decided: Array) -> tuple[Self, Array]:
        """Takes the new memory off the end of a behaviour's rows, and gives the rest back."""
        if self.memory is None:
            return self, decided
        width = self.memory.shape[-1]
        return type(self)(self.frames, decided[..., -width:]), decided[..., :-width]


def recalled(played: Trajectory, seen: PolicyState, carried: PolicyState) -> Trajectory:
    """As the policy met it, from what it had `seen` at each step and `carried` on from there.

    So the view that a time limit bootstraps from has the memory that led there.
    """
    later = carried.seeing(played.next_view, played.valid & False)
    return played._replace(view=seen.shown(played.view), next_view=later.shown(played.next_view))
