"""The state that a policy carries from one step of an episode to the next.

Nothing here modifies an array in place, so the code works on both NumPy and JAX arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.policy.noise import Noise
from tenon.replay.trajectory import Array, Trajectory, View
from tenon.spaces.familiarity import Record
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Observation
from tenon.spaces.signals import Signals


class Links(NamedTuple):
    """What the chain needs besides the network and the state. It is empty for most agents."""

    signals: Signals | None = None
    record: Record | None = None
    falls_back: bool = False
    """Whether the baseline acts alone on an unfamiliar observation."""
    origins: Sequence[Any] = ()
    """The offsets, if they have been subtracted from the observations already."""
    noise: Noise | None = None
    """What correlates the exploration noise from step to step."""

    @classmethod
    def of(cls, interface: Interface, falls_back: bool = True) -> Self:
        if (signals := interface.signals) is None:
            return cls()
        return cls(signals, interface.experience.record, falls_back and signals.has_a_baseline)

    def first_positions(self, readings: Array) -> Array:
        """Returns where the actuators are taken to be, if nothing says so."""
        assert self.signals is not None
        own, front = self.signals.actuators, (None,) * (readings.ndim - 1)
        if self.record is None:
            return own.centre[front]
        usual = self.record.usual_positions(readings)
        return readings.__array_namespace__().clip(usual, own.low[front], own.high[front])


class PolicyState(NamedTuple):
    """A policy's state in a batch of episodes. It is empty if the policy keeps nothing."""

    frames: Observation = ()
    """The frame stack: the last few values of each observation leaf, oldest first."""
    memory: Array = None
    """The recurrent layer's hidden state."""
    noise: Array = None
    """The state of exploration noise that is correlated in time."""
    kept: Array = None
    """What `Signals` keeps between steps, such as the last action."""
    derived: Array = None
    """The inputs that `Signals` derived at the latest observation."""
    advice: Array = None
    """The baseline's positions for the coming observation, or NaN until it has been asked."""
    rules: Array = None
    """The baseline's own state in each row. These are the user's objects, and are never saved."""

    @classmethod
    def blank(cls, interface: Interface) -> Self:
        """Returns the initial state for one episode."""
        frames = tuple(np.zeros((1, *leaf.shape), leaf.host_dtype) for leaf in interface.leaves)
        memory = np.zeros((1, interface.memory_width), np.float32)
        state = cls(frames if interface.frames > 1 else (), memory if memory.size else None)
        if (signals := interface.signals) is not None:
            kept, derived = (np.zeros((1, x), "f") for x in (signals.kept_size, signals.leaf.size))
            state = state._replace(kept=kept, derived=derived)
        if signals is not None and signals.has_a_baseline:
            advice = np.full((1, signals.actuators.size), np.nan, np.float32)
            state = state._replace(advice=advice, rules=np.array([None]))
        return state

    @classmethod
    def restore(cls, snapshot: Sequence[Any]) -> Self:
        state = cls(*snapshot)
        return (
            state if state.advice is None else state._replace(rules=np.full(len(state.kept), None))
        )

    def snapshot(self) -> tuple[Any, ...]:
        return tuple(self._replace(rules=None))

    @classmethod
    def joined(cls, several: Sequence[Self], join: Any = np.concatenate) -> Self:
        frames, *others = zip(*several, strict=True)
        joined = (None if each[0] is None else join(each) for each in others)
        return cls(tuple(map(join, zip(*frames, strict=True))), *joined)

    @property
    def is_empty(self) -> bool:
        return not self.has_a_history and self.noise is None

    @property
    def has_a_history(self) -> bool:
        return bool(self.frames) or self.memory is not None or self.kept is not None

    def row(self, index: int) -> Self:
        others = (None if each is None else each[index, None] for each in self[1:])
        return type(self)(tuple(stack[index, None] for stack in self.frames), *others)

    def taken_over_by(self, blank: Self) -> Self:
        """Returns the state with the kind of noise that `blank`, the next player's, has."""
        is_alike = np.shape(self.noise)[1:] == np.shape(blank.noise)[1:]
        return self if is_alike else self._replace(noise=blank.noise)

    def shown(self, view: View) -> View:
        """Returns the view that the networks get, after `seeing` it."""
        unstacked = view.observation if self.derived is None else (*view.observation, self.derived)
        return View(self.frames or unstacked, view.mask, view.context, self.memory)

    def reaching(self, view: View, starting: Array, links: Links) -> View:
        """Returns the next observation with its frames and memory, to bootstrap at a time limit."""
        return self.seeing(view, starting & False, links).shown(view)

    def seeing(self, view: View, starting: Array, links: Links) -> Self:
        """Adds an observation. An episode's first one clears the memory and fills the stack."""
        arrays = starting.__array_namespace__()
        before = (slice(None),) * starting.ndim

        def anew(first: Any, later: Array) -> Array:
            chosen = starting[..., *(None,) * (later.ndim - starting.ndim)]
            return arrays.where(chosen, first, later)

        def pushed(stack: Array, leaf: Array) -> Array:
            newest, older = leaf[*before, None], stack[*before, 1:]
            return anew(newest, arrays.concat([older, newest], axis=starting.ndim))

        state, leaves = self, view.observation
        if (signals := links.signals) is not None:
            readings = signals.readings(leaves, links.origins)
            guess = links.first_positions(readings)
            derived, kept = signals.advanced(self.kept, readings, starting, self.advice, guess)
            state, leaves = self._replace(kept=kept, derived=derived), (*leaves, derived)
        memory = None if self.memory is None else anew(0, self.memory)
        return type(self)(tuple(map(pushed, self.frames, leaves)), memory, *state[2:])


def with_states(
    played: Trajectory, links: Links, seen: PolicyState, after: PolicyState
) -> Trajectory:
    """Adds frames and memory to a trajectory, from the states before and after each action."""
    next_view = after.reaching(played.next_view, played.valid, links)
    return played._replace(view=seen.shown(played.view), next_view=next_view)
