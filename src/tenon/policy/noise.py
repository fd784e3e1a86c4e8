"""Exploration noise that is correlated from step to step.

In a system with inertia, noise that changes at every step averages out. Each step's noise here is
still uniform, so the policy's action probabilities don't change. The code runs on NumPy or JAX.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tenon.replay.trajectory import Array

_TIME_SCALES = 4.0 ** np.arange(5) / 2
"""In steps. A sum of such processes follows a power law up to periods of about a thousand steps."""
_BELOW_ONE = np.float32(1 - 2**-24)


@dataclass(frozen=True)
class HeldNoise:
    """Noise that stays the same for a random number of steps (Dabney et al., 2021).

    One draw in n lasts n steps or more, up to `most`. Its state is the number of steps left,
    followed by the uniform numbers.
    """

    most: int

    def width(self, size: int) -> int:
        """Returns the length of the state for `size` uniform numbers a step."""
        return 1 + size

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draws the random numbers that `advanced` takes. They have the state's shape."""
        fresh = rng.random(shape, np.float32)
        fresh[..., 0] = np.minimum(1 // (1 - fresh[..., 0]), self.most)
        return fresh

    def advanced(self, state: Array, fresh: Array, starting: Array) -> tuple[Array, Array]:
        """Returns the next state, and this step's uniform numbers."""
        arrays, left = starting.__array_namespace__(), state[:, :1] - 1
        kept = arrays.concat([left, state[:, 1:]], axis=1)
        state = arrays.where(starting[:, None] | (left < 1), fresh, kept)
        return state, state[:, 1:]


@dataclass(frozen=True)
class ColoredNoise:
    """Gaussian noise whose power falls as 1 / frequency ** `exponent` (Eberhard et al., 2023).

    The paper filters a whole episode's noise at once. This is a weighted sum of autoregressive
    processes instead, which needs no episode length. Its state is their latest values.
    """

    exponent: float

    def width(self, size: int) -> int:
        return len(_TIME_SCALES) * size

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def advanced(self, state: Array, fresh: Array, starting: Array) -> tuple[Array, Array]:
        arrays, shape = starting.__array_namespace__(), (len(state), -1, len(_TIME_SCALES))
        kept = np.exp(-1 / _TIME_SCALES, dtype=np.float32)[None, None] * ~starting[:, None, None]
        values = kept * state.reshape(shape) + arrays.sqrt(1 - kept**2) * fresh.reshape(shape)
        variances = _TIME_SCALES ** (self.exponent - 1)
        normal = values @ np.float32(np.sqrt(variances / variances.sum()))
        return values.reshape(state.shape), arrays.minimum(_normal_cdf(normal), _BELOW_ONE)


Noise = HeldNoise | ColoredNoise


def _normal_cdf(x: Any) -> Any:
    # SciPy takes a while to import, and most runs never need it.
    if isinstance(x, np.ndarray):
        from scipy.special import ndtr
    else:
        from jax.scipy.special import ndtr
    return ndtr(x)
