"""A rollout as an on-policy update takes it: whole, or in minibatches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.trajectory import SequenceLayout, View
from tenon.networks.distributions import Distribution
from tenon.networks.large_rows import in_chunks, rows_for_an_estimate, thinned
from tenon.networks.policy import Actor, Policy
from tenon.spaces.leaves import Observation


class Samples(NamedTuple):
    """A rollout's rows, with time and slot merged."""

    view: View
    draw: Array
    log_prob: Array
    distribution: Distribution
    """The policy's, before the update."""
    advantage: Array
    target: Array
    """For the critic, in the units of scaled rewards."""
    valid: Array
    follows: Array
    """Whether the slot's row before it is the episode's step before it."""
    raw: Observation = ()
    """The observation as it was, once the view has been normalized."""

    def ratio(self, distribution: Distribution) -> Array:
        """How much likelier each draw is under `distribution` than it was when it was made."""
        # Past e**20 a ratio says only that the update has failed, and would overflow its gradient.
        return jnp.exp(jnp.minimum(distribution.log_prob(self.draw) - self.log_prob, 20))


class RolloutBuffer(NamedTuple):
    """Row numbers are `[row]`, or for a policy with memory `[time, sequence]`. -1 is padding."""

    samples: Samples
    policy: Policy
    minibatches: Array
    sequences: np.ndarray | None
    """All rows, for a policy with memory."""

    def minibatch(self, index: Array | int) -> Samples:
        return self._chosen(self.minibatches[index])

    def whole(self) -> Samples:
        if self.sequences is None:
            return self._normalized(self.samples)
        return self._chosen(self.sequences)

    def under(self, actor: Actor) -> tuple[Samples, Distribution]:
        """Rows to judge an update by, and what `actor` does in them."""
        if self.sequences is None:
            judged = thinned(self.samples, self.samples.view)
            return judged, in_chunks(lambda x: actor(self.policy.normalized(x)), judged.view)
        length, count = self.sequences.shape
        wanted = -(-rows_for_an_estimate(self.samples.view) // length)
        judged = self._chosen(self.sequences[:, :: max(count // wanted, 1)])
        return judged, actor(judged.view)

    def _chosen(self, rows: Array | np.ndarray) -> Samples:
        batch = jax.tree.map(lambda array: array[rows.ravel()], self.samples)
        course = SequenceLayout(batch.follows.reshape(rows.shape)) if rows.ndim == 2 else None
        view, valid = batch.view._replace(course=course), batch.valid & (rows.ravel() >= 0)
        return self._normalized(batch._replace(view=view, valid=valid))

    def _normalized(self, batch: Samples) -> Samples:
        return batch._replace(view=self.policy.normalized(batch.view), raw=batch.view.observation)


def mean(values: Array, valid: Array) -> Array:
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)
