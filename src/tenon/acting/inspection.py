"""Reports a policy's and a critic's outputs for one observation, in the environment's units."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Categorical
from tenon.distributions.greedy import EpsilonGreedy, GreedyHead
from tenon.policy.chain import without_offsets
from tenon.policy.critic import ActorCritic, QCritic
from tenon.policy.policy import Policy
from tenon.replay.trajectory import View
from tenon.runtime.precision import in_32_bits
from tenon.spaces import tree
from tenon.spaces.actions import ActionLeaf, ActionSpace, Choice, Part

_SAMPLES = 1024
_MOST_Q_VALUES = 4096


@in_32_bits
def inspected(
    policy: Policy,
    critic: Any,
    settings: Any,
    actions: ActionSpace,
    view: View,
    applied: Callable[[np.ndarray], np.ndarray],
) -> dict[str, Any]:
    """Returns the values, action probabilities and action statistics for one observation.

    Pass None as `settings` to omit values that aren't in the units of the environment's rewards.
    `applied` turns the policy's choices into the actions that would be applied.
    """
    view = without_offsets(view, policy.observations.origins())
    if policy.items is not None:
        view = view._replace(
            mask=policy.items.masked(view.mask, policy.items.present(view.observation))
        )
    grids = _grids(actions, policy.actor.head)
    wanted = [(column, x) for column, grid in enumerate(grids) for x in grid]
    changes = np.array(wanted if len(wanted) <= _MOST_Q_VALUES else [], np.float32).reshape(-1, 2)
    noise = _stratified(policy.actor.head.noise_size)
    chances, rows, values = _estimates(policy, critic, view, noise, changes, actions.loads)

    found: dict[str, Any] = {}
    if values is not None and settings is not None:
        value, *q_values = np.asarray(policy.raw_value(values, settings)).tolist()
        found["value"] = value
        if q_values:
            ends = np.cumsum(list(map(len, grids)))
            found["q_values"] = _by_option(actions, np.split(q_values, ends[:-1]), view, -np.inf)
    if rows is not None and actions.has_discrete:
        found["probabilities"] = _by_option(actions, list(map(np.asarray, chances)), view, 0.0)
    if rows is not None and actions.has_continuous:
        taken = applied(np.asarray(rows))
        samples = [
            leaf.batch(taken[:, first : first + leaf.width]).astype(float)
            if not all(isinstance(part, Choice) for part in leaf.parts)
            else None
            for leaf, first in _leaves(actions)
        ]
        for name, statistic in (("mean", np.mean), ("std", np.std)):
            each = (None if x is None else statistic(x, axis=0) for x in samples)
            found[name] = tree.join(actions.layout, each)
    return found


@eqx.filter_jit
def _estimates(
    policy: Policy, critic: Any, view: View, noise: Any, changes: Any, loads: Any
) -> tuple[list[Array], Array | None, Array | None]:
    """Returns the probabilities of each action column, sampled actions, and values.

    The first value is the state's. Each other value is the Q-value of the deterministic action with
    one row of `changes` applied. Such a row is a column index and the value to put there.
    """
    view = policy.normalized(view)
    distribution = policy.actor(view)
    best = distribution.action(distribution.mode())
    is_changed = changes[:, :1] == jnp.arange(best.shape[1])[None]
    candidates = jnp.concatenate([best, jnp.where(is_changed, changes[:, 1:], best)])
    barred: Any = 0.0
    if loads is not None:
        taken = loads.base + candidates @ np.float32(loads.slopes)
        barred = jnp.where(taken > view.mask.capacity + 2 * loads.tolerance, -jnp.inf, 0)
    if isinstance(distribution, EpsilonGreedy):
        options = distribution.branches.options(candidates)
        return [], None, barred + jnp.take_along_axis(distribution.values[0], options.T, 1).mean(0)

    values = None
    if isinstance(critic, QCritic):
        repeated = jax.tree.map(lambda x: jnp.repeat(x, len(candidates), 0), view)
        values = barred + critic.values(repeated, candidates).min(0)
    elif critic is not None:
        values = ActorCritic(policy.actor, critic)(view)[1]

    def sampled(noise: Array) -> tuple[list[Array], Array]:
        """Returns probabilities and a sampled action. Under a budget, they depend on the draw."""
        draw = distribution.sample(noise[None])
        chances = [
            jnp.exp(x.log_probs[0, n]) if isinstance(x, Categorical) else jnp.zeros(0)
            for x in distribution.given(draw).factors
            for n in range(x.count)
        ]
        return chances, distribution.action(draw)[0]

    chances, rows = jax.vmap(sampled)(noise)
    return [each.mean(0) for each in chances], rows, values


def _stratified(size: int) -> np.ndarray:
    """Returns stratified uniform noise, so that few samples give an accurate mean."""
    even = np.tile((np.arange(_SAMPLES, dtype=np.float32)[:, None] + 0.5) / _SAMPLES, size)
    return np.random.default_rng(0).permuted(even, axis=0)


def _grids(actions: ActionSpace, head: Any) -> list[np.ndarray]:
    """Returns the options of each action column. A Q-network's bins count as options."""
    if isinstance(head, GreedyHead):
        return [x.first + x.step * np.arange(x.options) for x in head.branches.elements]
    sizes = (x.options if isinstance(x, Choice) else 0 for x in actions.parts for _ in x.elements)
    return list(map(np.arange, sizes))


def _leaves(actions: ActionSpace) -> Iterator[tuple[ActionLeaf, int]]:
    """Yields each action leaf with the index of its first column."""
    firsts = np.cumsum([0, *(leaf.width for leaf in actions.leaves)]).tolist()
    return zip(actions.leaves, firsts, strict=False)


def _by_option(
    actions: ActionSpace, columns: Sequence[np.ndarray], view: View, filler: float
) -> Any:
    """Nests per-option values like the action. Each leaf gains an axis of options, or is None."""

    def table(leaf: ActionLeaf, first: int) -> np.ndarray | None:
        own = columns[first : first + leaf.width]
        if not (most := max(map(len, own), default=0)):
            return None
        filled = np.full((len(leaf.options), most), filler)
        places = ((part, n) for part in leaf.parts for n in range(part.count))
        for (part, n), values in zip(places, own, strict=True):
            filled[part.elements[n], : len(values)] = np.where(legal(part, n), values, filler)
        return filled.reshape(*(leaf.space.shape or ()), most)

    def legal(part: Part, n: int) -> Any:
        has_mask = view.mask is not None and isinstance(part, Choice)
        return view.mask[0, part.mask_columns[n]] if has_mask else True  # type: ignore[attr-defined]

    return tree.join(actions.layout, (table(*each) for each in _leaves(actions)))
