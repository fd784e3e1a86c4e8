"""Value heads, which turn a network's `size` outputs into a value and define its loss."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# These are in scaled rewards, whose returns have a spread near 1. Three quarters of the atoms are
# evenly spaced, as if all atoms spanned ±_EVEN. The rest spread out quickly, as far as ±_REACH.
_EVEN, _REACH = 10.0, 1000.0
_STEEPNESS = 25


class Returns(NamedTuple):
    """For each row, a distribution of returns: values `[row, atom]` and their probabilities."""

    atoms: Array
    chances: Array

    @property
    def mean(self) -> Array:
        return (self.atoms * self.chances).sum(-1)

    def backed_up(self, reward: Array, discount: Array) -> "Returns":
        """Returns the distribution of `reward + discount * return`."""
        return self._replace(atoms=reward[..., None] + discount[..., None] * self.atoms)


@dataclass(frozen=True)
class ScalarHead:
    size: int = 1

    @property
    def upward(self) -> np.ndarray:
        """A change of the outputs that raises the value by about 1."""
        return np.ones(1)

    def value(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def mixture(self, outputs: Array, weights: Array) -> Returns:
        """Returns the mixture of estimates `[row, estimate, output]`. The weights sum to 1."""
        mean = (weights * self.value(outputs)).sum(-1, keepdims=True)
        return Returns(mean, jnp.ones_like(mean))

    def around(self, value: Array) -> Returns:
        """Returns a target distribution with this mean."""
        return Returns(value[..., None], jnp.ones_like(value[..., None]))

    def loss(self, outputs: Array, target: Returns) -> Array:
        return (self.value(outputs) - target.mean) ** 2


@dataclass(frozen=True)
class CategoricalHead:
    """A head whose value is a distribution's mean over fixed atoms (Bellemare et al., 2017)."""

    size: int

    @cached_property
    def atoms(self) -> np.ndarray:
        steps = np.linspace(-1, 1, self.size)
        return (_EVEN * steps + (_REACH - _EVEN) * steps**_STEEPNESS).astype(np.float32)

    @cached_property
    def prior(self) -> np.ndarray:
        """The atoms' initial probabilities. Far atoms start low, or they would sway the mean."""
        weights = 1 / (1 + self.atoms**2)
        return weights / weights.sum()

    @property
    def upward(self) -> np.ndarray:
        return np.tanh(self.atoms) / (self.prior @ (np.tanh(self.atoms) * self.atoms))

    def value(self, outputs: Array) -> Array:
        return jax.nn.softmax(self._logits(outputs)) @ self.atoms

    def mixture(self, outputs: Array, weights: Array) -> Returns:
        chances = (weights[..., None] * jax.nn.softmax(self._logits(outputs))).sum(-2)
        return Returns(jnp.broadcast_to(self.atoms, chances.shape), chances)

    def around(self, value: Array) -> Returns:
        """Returns a target distribution with this mean, spread over a few atoms.

        Such a target is learnt faster than one on two atoms (Farebrother et al., 2024).
        """
        shift = 1.5 * _EVEN / (self.size - 1)
        atoms = jnp.stack([value - shift, value, value + shift], -1)
        return Returns(atoms, jnp.full_like(atoms, 1 / 3))

    def loss(self, outputs: Array, target: Returns) -> Array:
        return -(self.projected(target) * jax.nn.log_softmax(self._logits(outputs))).sum(-1)

    def projected(self, returns: Returns) -> Array:
        """Splits each probability between the two neighbouring atoms, keeping the mean."""
        # On a CPU, XLA takes fifty times as long unless the leading axes are flattened.
        atoms, chances = (x.reshape(-1, x.shape[-1]) for x in jnp.broadcast_arrays(*returns))
        starts, gaps = self.atoms[None, None, :-1], np.diff(self.atoms)[None, None]
        passed = jnp.clip((atoms[..., None] - starts) * (1 / gaps), 0, 1)
        beyond = jnp.einsum("ra,rag->rg", chances, passed)
        total = chances.sum(-1, keepdims=True)
        shares = -jnp.diff(beyond, prepend=total, append=0 * total)
        return shares.reshape(*returns.atoms.shape[:-1], self.size)

    def _logits(self, outputs: Array) -> Array:
        return outputs + np.log(self.prior)[(None,) * (outputs.ndim - 1)]


ValueHead = ScalarHead | CategoricalHead


def value_head(atoms: int | None) -> ValueHead:
    return ScalarHead() if atoms is None else CategoricalHead(atoms)
