"""The rollout buffer of on-policy algorithms, and its division into minibatches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Distribution
from tenon.losses.policy_gradient import standardized
from tenon.normalization.observations import narrowed
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Batch
from tenon.replay.trajectory import SequenceLayout
from tenon.runtime.large_rows import chunks_for, in_chunks, rows_for_an_estimate, thinned


class RolloutBuffer(NamedTuple):
    """A rollout with its advantages, which an update reads whole or in minibatches.

    Row numbers have the shape `[row]`, or `[time, sequence]` for a recurrent policy. The row number
    -1 marks padding.
    """

    rows: Batch
    """The steps, with the time and slot axes merged. Views are normalized only when read."""
    follows: Array
    """Whether each row continues the episode of the previous row in its slot."""
    policy: Policy
    minibatches: Array
    sequences: Array | None
    """All row numbers, arranged in sequences. None unless the policy is recurrent."""
    significance: Any = 1.0
    """A factor on the advantages, below 1 if the rollout is too uninformative for a full step."""
    importance: Any = 1.0
    """Each row's importance ratio between the current policy and the older one that collected it.
    """

    @property
    def minibatch_count(self) -> Array:
        """The number of minibatches that aren't all padding."""
        return (self.minibatches.reshape(len(self.minibatches), -1)[:, 0] >= 0).sum()

    def with_standardized_advantages(self) -> Self:
        advantage = standardized(self.rows.advantage, self.rows.weight)
        return self._with(advantage * self.significance).with_weighted_advantages()

    def with_weighted_advantages(self) -> Self:
        return self._with(self.rows.advantage * self.importance)._replace(importance=1.0)

    def minibatch(self, index: Array | int) -> Batch:
        return self._chosen(self.minibatches[index])

    def mean_over_minibatch(self, index: Array, mean_of: Callable[[Batch], Any]) -> Any:
        """Returns `mean_of(self.minibatch(index))`, computed in chunks if the rows are large.

        Each array that `mean_of` returns must be a weighted mean over the rows, or its gradient.
        """
        rows = self.minibatches[index]
        if (chunks := min(chunks_for(rows.size, self.rows.view), rows.shape[-1])) == 1:
            return mean_of(self._chosen(rows))
        size = math.ceil(rows.shape[-1] / chunks)
        chunks = math.ceil(rows.shape[-1] / size)
        margins = [(0, 0)] * (rows.ndim - 1) + [(0, size * chunks - rows.shape[-1])]
        parts = jnp.stack(jnp.split(jnp.pad(rows, margins, constant_values=-1), chunks, -1))
        total = jnp.maximum(self._chosen(rows).weight.sum(), 1)

        @jax.jit  # Traces once for both `eval_shape` and the loop.
        def share(part: Array) -> Any:
            batch = self._chosen(part)
            return jax.tree.map(lambda x: x * (batch.weight.sum() / total), mean_of(batch))

        def add(sums: Any, part: Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, share(part)), None

        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, share.eval_shape(parts[0])), parts)[0]

    def whole(self) -> Batch:
        if self.sequences is None:
            return self._normalized(self.rows)
        return self._chosen(self.sequences)

    def under(self, actor: Actor) -> tuple[Batch, Distribution]:
        """Returns a sample of rows for measuring an update, and `actor`'s distribution on them."""
        if self.sequences is None:
            judged = thinned(self.rows, self.rows.view)
            return judged, in_chunks(lambda x: actor(self.policy.normalized(x)), judged.view)
        length, count = self.sequences.shape
        wanted = -(-rows_for_an_estimate(self.rows.view) // length)
        judged = self._chosen(self.sequences[:, :: max(count // wanted, 1)])
        return judged, actor(judged.view)

    def _with(self, advantage: Array) -> Self:
        return self._replace(rows=self.rows._replace(advantage=advantage))

    def _chosen(self, rows: Array) -> Batch:
        batch = jax.tree.map(lambda array: array[rows.ravel()], self.rows)
        layout = SequenceLayout(self.follows[rows]) if rows.ndim == 2 else None
        view, weight = batch.view._replace(layout=layout), batch.weight & (rows.ravel() >= 0)
        return self._normalized(batch._replace(view=view, weight=weight))

    def _normalized(self, batch: Batch) -> Batch:
        undone = jax.tree.map(jnp.negative, self.policy.observations.origins(jnp))
        batch = batch._replace(raw_observation=narrowed(batch.view.observation, undone))
        return batch.with_views(self.policy.normalized)


def shuffled_minibatches(
    valid: np.ndarray, size: int, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """Row numbers `[minibatch, row]` in which each epoch holds each valid row once.

    Where `size` doesn't divide the rows, the minibatches are made equal: 65 rows go as 33 and 32.
    They are padded with -1 to a shape that doesn't depend on which rows are valid.
    """
    most = math.ceil(len(valid) / size)
    size = math.ceil(len(valid) / most)
    rows = np.flatnonzero(valid)
    count = math.ceil(len(rows) / size)
    order = np.full((epochs, size * count), -1, np.int32)
    for epoch in order:
        epoch[: len(rows)] = rng.permutation(rows)
    order = order.reshape(epochs, size, count).swapaxes(1, 2).reshape(epochs * count, size)
    return np.pad(order, [(0, epochs * (most - count)), (0, 0)], constant_values=-1)


def shuffled_sequences(
    sequences: np.ndarray, valid: np.ndarray, size: int, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """Like `shuffled_minibatches`, but returns whole sequences: `[minibatch, time, sequence]`."""
    is_used = (valid[sequences] & (sequences >= 0)).any(axis=0)
    chosen = shuffled_minibatches(is_used, size // len(sequences), epochs, rng)
    return np.where(chosen[:, None] >= 0, sequences[:, chosen].swapaxes(0, 1), -1)
