"""A fitted plant as a JAX environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.held_out import evenly
from tenon.dynamics.ensemble import JUDGES, TRAINERS, pushed
from tenon.dynamics.functions import Function, Transitions
from tenon.dynamics.objective import UNSUPPORTED, Objective
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.plant import Plant
from tenon.dynamics.rows import FOLDS, JUDGING_FOLD, Rows
from tenon.dynamics.structure import Structure
from tenon.dynamics.support import Support
from tenon.errors import TenonError

_MOST_NUMBERS = 2**22
"""The most of the log that is compiled into a program."""
_PENALTY = 4.0
"""The penalty for each unit of excess, in standard deviations of the logged rewards."""
_PENALIZED_FROM = 0.8
"""A policy settles a little past where the penalty begins, and must still be supported there."""


class State(NamedTuple):
    row: Array
    """The observation, and the action before it."""
    history: Array
    """The inputs of the rows before this one, newest first."""
    place: Array
    """The log's row, which has the disturbances."""
    time: Array
    member: Array


class Simulator:
    """Each episode starts at a logged state, replays the disturbances, and follows one member.

    With `judges`, it has the members and the stretches of the log that training never gets, and
    leaves out the penalty for unsupported steps.
    """

    def __init__(
        self, plant: Plant, support: Support, objective: Objective, steps: int, judges: bool
    ) -> None:
        self.observation_space, self.action_space = plant.columns.spaces
        self.plant, self.max_episode_steps, self._support = plant, steps, support
        members = JUDGES if judges else TRAINERS
        self._predictor, self.objective = plant.predictor.only(members), objective.only(members)
        self.rows, self.starts = _starts(plant, steps, judges)
        for function in (*objective[:2], *objective.costs.values()):
            if isinstance(function, Function):
                function.prepare()
        self._penalty = 0.0 if judges else _PENALTY * self._spread_of_rewards()

    @property
    def stretches(self) -> int:
        """The number of episodes that could be played without any two sharing a row."""
        last, count = -np.inf, 0
        for start in self.starts.tolist():
            if start >= last:
                last, count = min(start + self.max_episode_steps, self.rows.last[start]), count + 1
        return count

    def reset(self, key: Array) -> tuple[State, Any]:
        where, who = jax.random.split(key)
        index, structure = jax.random.choice(where, self.starts), self.plant.structure
        lags = np.arange(1, structure.history + 1, dtype=np.int32)
        past = self.logged(jnp.maximum(index - lags, jnp.asarray(self.rows.first)[index]))
        observed = self.plant.columns.observed
        row = jnp.concatenate([self.logged(index)[:observed], past[0, observed:]])
        member = jax.random.randint(who, (), 0, FOLDS, np.int32)
        state = State(row, structure.coding(past).ravel(), index, jnp.zeros((), np.int32), member)
        return state, self.plant.columns.observation(row)

    def step(self, key: Array, state: State, action: Any) -> tuple[Any, ...]:
        flat = self.plant.columns.flat("action", action, jnp).astype(state.row.dtype)
        state, *outcome = self.advance(key, state, flat)
        return state, self.plant.columns.observation(state.row), *outcome

    def advance(self, key: Array, state: State, action: Array) -> tuple[Any, ...]:
        """Takes a step with a flat action. Returns what `step` does, without the observation."""
        plant, support, observed = self.plant, self._support, self.plant.columns.observed
        row = jnp.concatenate([state.row[:observed], action])
        history = pushed(state.history, inputs := plant.structure.coding(row))
        predictions = self._predictor.of_one(history)
        draws = _uniform(key, 2 + len(plant.structure.predicted))
        noise = jnp.asarray(support.noise)[(draws[0] * len(support.noise)).astype(np.int32)]
        outputs = self._predictor.bounded(_of(state.member, predictions) + noise)
        index = jnp.minimum(state.place + 1, jnp.asarray(self.rows.last)[state.place])
        reached = plant.completed(row, outputs, self.logged(index), draws[2:])[:observed]

        step = Transitions(row, jnp.concatenate([reached, state.row[observed:]]))
        reward, chance = (self._outcome(x, step, state.member) for x in self.objective[:2])
        distances = support.distances(inputs, predictions)
        excess = jnp.log1p(jnp.maximum(distances - _PENALIZED_FROM, 0).sum())
        info = {name: cost(step) for name, cost in self.objective.costs.items()}
        info[UNSUPPORTED] = (distances > 1).any().astype(np.float32)
        state = State(
            jnp.concatenate([reached, action]), history, index, state.time + 1, state.member
        )
        ends = draws[1] < jnp.abs(chance), state.time >= self.max_episode_steps
        return state, reward - self._penalty * excess, *ends, info

    def logged(self, index: Array) -> Array:
        return jnp.asarray(self.rows.values)[index]

    def _outcome(self, source: Any, step: Transitions, member: Array) -> Array:
        if source is None:
            return jnp.zeros((), np.float32)
        return _of(member, source(step)) if isinstance(source, Learnt) else source(step)

    def _spread_of_rewards(self) -> float:
        if (reward := self.objective.reward) is None:
            return 0.0
        if isinstance(reward, Learnt):
            return reward.spread
        rewards = reward.on_the_host(Transitions.sample(self.plant.rows, self.plant.columns))
        return float(rewards.std() or np.abs(rewards).max() or 1)


def _uniform(key: Array, count: int) -> Array:
    """Hashes a key into uniform numbers. On a CPU, JAX's own would take longer than the model."""
    words = jax.random.key_data(key)
    bits: Any = np.arange(count, dtype=np.uint32)
    for word in (words[0], words[1], 0):
        bits = (bits ^ word) * np.uint32(0x9E3779B1)
        bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
        bits ^= bits >> 13
    return (bits >> 8).astype(np.float32) / 2**24


def _of(member: Array, values: Array) -> Array:
    """Picks a member's values by a product, which is faster to differentiate than an index."""
    return jax.nn.one_hot(member, len(values), dtype=values.dtype) @ values


def starts_in(rows: Rows, structure: Structure, steps: int) -> np.ndarray:
    """Flags the rows at which an episode may start. Raises if training or evaluation has none."""
    room, is_judged, played = rows.room(), rows.fold == JUDGING_FOLD, rows.places - rows.first
    has_room = room >= steps
    if rows.has_episodes_of(steps):
        # A return is then from where the logged episodes began.
        needs_no_more = rows.terminates[rows.last - 1] | (not structure.disturbances)
        best = (played == 0) & (has_room | needs_no_more) & (room > 0)
    else:
        best = has_room & (played >= structure.history)
    for can_start in (best, has_room):
        if can_start[is_judged].any() and can_start[~is_judged].any():
            return can_start
    most = rows.most_episode_steps()
    raise TenonError(
        f"episode_steps={steps:,} is more than the log can give. One part in {FOLDS} of it is kept "
        f"for evaluation, and there are unbroken stretches of {most:,} steps. Ask for no more."
    )


def _starts(plant: Plant, steps: int, judges: bool) -> tuple[Rows, np.ndarray]:
    """Returns the rows that one side's episodes use, and those that they start at."""
    rows = plant.rows
    is_ours = (rows.fold == JUDGING_FOLD) == judges
    starts = np.flatnonzero(starts_in(rows, plant.structure, steps) & is_ours).astype(np.int32)
    if rows.values.size <= _MOST_NUMBERS:
        return rows, starts
    span = np.arange(-plant.structure.history, steps + 1)
    starts = evenly(starts, max(_MOST_NUMBERS // (len(span) * len(plant.columns)), 1))
    is_kept = np.isin(rows.places, rows.window(starts, span))
    return rows.only(is_kept), (np.cumsum(is_kept, dtype=np.int32) - 1)[starts]
