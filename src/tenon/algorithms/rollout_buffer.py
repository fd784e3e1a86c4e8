"""A rollout as an on-policy update takes it: whole, or in minibatches."""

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
    """Row numbers are `[row]`, or for a policy with memory `[time, sequence]`. -1 is padding."""

    rows: Batch
    """With time and slot merged. Their views are normalized only as they are handed out."""
    follows: Array
    """Whether the slot's row before it is the episode's step before it."""
    policy: Policy
    minibatches: Array
    sequences: Array | None
    """All rows, for a policy with memory."""
    significance: Any = 1.0
    """Below 1 if it says too little to move the policy by a whole step."""
    importance: Any = 1.0
    """For each row, how much likelier its action is now than when a lagging policy took it."""

    @property
    def minibatch_count(self) -> Array:
        """How many are more than padding."""
        return (self.minibatches.reshape(len(self.minibatches), -1)[:, 0] >= 0).sum()

    def with_standardized_advantages(self) -> Self:
        advantage = standardized(self.rows.advantage, self.rows.weight)
        return self._with(advantage * self.significance).with_weighted_advantages()

    def with_weighted_advantages(self) -> Self:
        return self._with(self.rows.advantage * self.importance)._replace(importance=1.0)

    def minibatch(self, index: Array | int) -> Batch:
        return self._chosen(self.minibatches[index])

    def mean_over_minibatch(self, index: Array, mean_of: Callable[[Batch], Any]) -> Any:
        """`mean_of(self.minibatch(index))`, a few rows at a time if they are large.

        Each array that it gives must be a weighted mean over the rows, or the gradient of one.
        """
        rows = self.minibatches[index]
        if (chunks := min(chunks_for(rows.size, self.rows.view), rows.shape[-1])) == 1:
            return mean_of(self._chosen(rows))
        size = math.ceil(rows.shape[-1] / chunks)
        chunks = math.ceil(rows.shape[-1] / size)
        margins = [(0, 0)] * (rows.ndim - 1) + [(0, size * chunks - rows.shape[-1])]
        parts = jnp.stack(jnp.split(jnp.pad(rows, margins, constant_values=-1), chunks, -1))
        total = jnp.maximum(self._chosen(rows).weight.sum(), 1)

        @jax.jit  # So that it is traced once, for its shapes and for the loop.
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
        """Rows to judge an update by, and what `actor` does in them."""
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
    """As `shuffled_minibatches`, but `[minibatch, time, sequence]` of whole `sequences`."""
    is_used = (valid[sequences] & (sequences >= 0)).any(axis=0)
    chosen = shuffled_minibatches(is_used, size // len(sequences), epochs, rng)
    return np.where(chosen[:, None] >= 0, sequences[:, chosen].swapaxes(0, 1), -1)
