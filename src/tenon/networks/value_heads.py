"""Value heads: how a network's `size` outputs stand for a value, and how they are trained."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# In scaled rewards, whose returns have a spread near 1. The atoms are evenly spaced within about
# the first, and from there on in proportion to their size, up to the second.
_EVEN, _REACH = 1.0, 1000.0


@dataclass(frozen=True)
class ScalarHead:
    size: int = 1

    @property
    def upward(self) -> np.ndarray:
        """A change of the outputs that raises the value by about 1."""
        return np.ones(1)

    def value(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def loss(self, outputs: Array, target: Array) -> Array:
        return (self.value(outputs) - target) ** 2


@dataclass(frozen=True)
class CategoricalHead:
    """A value is the mean of a distribution over atoms, trained by cross-entropy.

    The target is spread over its nearest atoms (Farebrother et al., 2024), in a way that keeps its
    mean exactly. A small bias would add up over the horizon.
    """

    size: int

    @cached_property
    def atoms(self) -> np.ndarray:
        steps = np.linspace(-1, 1, self.size) * np.arcsinh(_REACH / _EVEN)
        return (_EVEN * np.sinh(steps)).astype(np.float32)

    @property
    def upward(self) -> np.ndarray:
        return np.tanh(self.atoms)

    def value(self, outputs: Array) -> Array:
        return self._chances(outputs, jax.nn.softmax) @ self.atoms

    def loss(self, outputs: Array, target: Array) -> Array:
        return -(self.spread(target) * self._chances(outputs, jax.nn.log_softmax)).sum(-1)

    def spread(self, target: Array) -> Array:
        gap = float(np.diff(np.arcsinh(self.atoms / _EVEN)).mean()) * jnp.hypot(target, _EVEN)
        below, at, above = (self._between_two(target + shift * gap) for shift in (-0.75, 0, 0.75))
        return (below + at + above) / 3

    def _between_two(self, target: Array) -> Array:
        atoms = self.atoms[(None,) * target.ndim]
        passed = jnp.clip((target[..., None] - atoms[..., :-1]) / np.diff(atoms), 0, 1)
        ends = jnp.ones_like(passed[..., :1])
        return -jnp.diff(passed, prepend=ends, append=0 * ends)

    def _chances(self, outputs: Array, softmax: Callable[[Array], Array]) -> Array:
        """A far atom starts out unlikely, or its least chance would outweigh all the near ones."""
        prior = -2 * np.log(np.hypot(self.atoms, _EVEN))
        return softmax(outputs + prior[(None,) * (outputs.ndim - 1)])


ValueHead = ScalarHead | CategoricalHead


def value_head(atoms: int | None) -> ValueHead:
    return ScalarHead() if atoms is None else CategoricalHead(atoms)
