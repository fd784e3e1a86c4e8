"""Plays the controller that made the log, so that its real score can be set beside the model's."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.dynamics.columns import Coding
from tenon.dynamics.feedback import Feedback
from tenon.dynamics.functions import Transitions
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.rows import FOLDS
from tenon.dynamics.simulator import Simulator
from tenon.settings.control import ACTION_CHANGE

RETURN = ""
"""The key of the return, among an episode's totals."""

Totals = dict[str, np.ndarray]


class Played(NamedTuple):
    simulated: Totals
    """Each total as `[member, episode]`."""
    real: Totals
    """Each total as `[episode]`, over the same rows of the log."""
    lengths: np.ndarray


def played(simulator: Simulator, feedback: Feedback, keys: np.ndarray) -> Played:
    """Plays the episodes that `reset` begins with these keys, in each of the members."""
    starts, sums, lengths = jax.tree.map(np.asarray, _play(simulator, feedback, keys))
    return Played(sums, real_totals(simulator, starts[0]), lengths)


def real_totals(simulator: Simulator, starts: np.ndarray) -> Totals:
    """Returns what the log really had, in an episode from each of these rows."""
    real = [_real_totals(simulator, start) for start in starts.tolist()]
    return {key: np.array([each[key] for each in real]) for key in real[0]}


@partial(jax.jit, static_argnums=0)
def _play(simulator: Simulator, feedback: Feedback, keys: Array) -> Any:
    plant, last = simulator.plant, jnp.asarray(simulator.rows.last)
    columns, coding, outputs = plant.columns, plant.structure.coding, plant.structure.outputs
    observed, size = columns.observed, int(coding.of_columns(columns.actions).sum())
    actions = Coding(*(x[-size:] for x in coding))
    is_continuous = np.array([columns.options[x] is None for x in columns.actions])

    def episode(member: Array, words: Array) -> Any:
        first, _ = simulator.reset(jax.random.wrap_key_data(words, impl="threefry2x32"))

        def step(carry: Any, time: Array) -> Any:
            state, gaps, is_on = carry
            logged = coding(simulator.logged(state.place))
            inputs, gaps = feedback(logged, outputs(state.row), gaps)
            action = actions.decoded(inputs[-size:]).astype(state.row.dtype)
            key = jax.random.wrap_key_data(words.at[1].set(time + 1), impl="threefry2x32")
            after, reward, terminated, _, info = simulator.advance(key, state, action)
            change = (is_continuous * abs(action - state.row[observed:])).sum() * (time > 0)
            numbers = {ACTION_CHANGE: change} if is_continuous.any() else {}
            numbers |= info | {RETURN: reward}
            is_on &= state.place < last[state.place]
            counted = jax.tree.map(lambda x: jnp.where(is_on, x, 0), (numbers, 1))
            return (after, gaps, is_on & ~terminated), counted

        carry = first._replace(member=member), feedback.no_gaps(outputs.size), jnp.array(True)
        times = jnp.arange(simulator.max_episode_steps, dtype=np.uint32)
        return first.place, *jax.tree.map(lambda x: x.sum(0), jax.lax.scan(step, carry, times)[1])

    members = jnp.arange(FOLDS, dtype=np.int32)
    return jax.vmap(jax.vmap(episode, (None, 0)), (0, None))(members, keys)


def _real_totals(simulator: Simulator, start: int) -> dict[str, float]:
    rows, columns, objective = simulator.rows, simulator.plant.columns, simulator.objective
    own = np.arange(start, min(start + simulator.max_episode_steps, rows.last[start]))
    steps, reward = Transitions.at(rows, own, columns.observed), objective.reward
    continuous = [x for x in columns.actions if columns.options[x] is None]
    is_logged = reward is None or isinstance(reward, Learnt)
    totals = {RETURN: rows.reward[own] if is_logged else reward.on_the_host(steps)}  # type: ignore[union-attr]
    totals |= {name: cost.on_the_host(steps) for name, cost in objective.costs.items()}
    if continuous:
        totals.setdefault(ACTION_CHANGE, np.abs(np.diff(steps.row[:, continuous], axis=0)))
    return {key: float(x.sum(dtype=float)) for key, x in totals.items()}
