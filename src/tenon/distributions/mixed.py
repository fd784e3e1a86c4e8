"""A policy's mixed strategy, which draws its choices and takes the mode of anything continuous.

Training keeps a little probability on every option, even on a plain blunder, in order to explore.
The strategy drops such options. Its code must be exportable, so it has no loops or running sums.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Categorical, Product, stretches


@dataclass(frozen=True)
class MixedStrategy:
    least_chance: float
    """An option is dropped if it is less likely than this share of the likeliest."""

    def probabilities(self, policy: Product) -> list[Array]:
        """Returns the probabilities `[row, element, option]` of each part that is a choice."""
        return [self._kept(x.log_probs) for x in policy.factors if isinstance(x, Categorical)]

    def draw(self, policy: Product, noise: Array) -> Array:
        """Returns a draw. `noise` begins with a uniform number for each choice."""
        chances = self.probabilities(policy)
        options = map(_option_at, chances, stretches(noise, [x.shape[1] for x in chances]))
        draws = [next(options) if isinstance(x, Categorical) else x.mode() for x in policy.factors]
        return jnp.concatenate(draws, axis=-1)

    def _kept(self, log_probs: Array) -> Array:
        relative = jnp.exp(log_probs - log_probs.max(-1, keepdims=True))
        kept = jnp.where(relative >= self.least_chance, relative, 0)
        return kept / kept.sum(-1, keepdims=True)


def _option_at(chances: Array, noise: Array) -> Array:
    """Returns the last possible option that has at most `noise` of the probability before it."""
    options = chances.shape[-1]
    before, reach = jnp.pad(chances[..., :-1], [(0, 0), (0, 0), (1, 0)]), 1
    while reach < options:
        before += jnp.pad(before[..., :-reach], [(0, 0), (0, 0), (reach, 0)])
        reach *= 2
    is_reached = (chances > 0) & (before <= noise[..., None])
    return jnp.where(is_reached, np.arange(options, dtype=np.float32)[None, None], 0).max(-1)
