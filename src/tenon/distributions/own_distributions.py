"""A user's distribution for bounded continuous actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions import basic
from tenon.errors import TenonError, brief
from tenon.settings.code import Code

_QUANTILES = (np.arange(32, dtype=np.float32) + 0.5) / 32
_INSIDE = 0.999


class Distribution(ABC):
    """Independent distributions on [-1, 1], one for each bounded element of an action.

    Every method works element by element, on arrays `[batch, element]`.
    """

    outputs_per_element: ClassVar[int]

    @abstractmethod
    def __init__(self, outputs: Array) -> None:
        """Takes the network's outputs `[batch, element, outputs_per_element]`, initially zero."""

    @abstractmethod
    def sample(self, noise: Array) -> Array:
        """Returns a sample, as a differentiable function of noise that is uniform in (0, 1)."""

    @abstractmethod
    def mode(self) -> Array:
        """Returns the action of the deterministic policy."""

    @abstractmethod
    def log_prob(self, value: Array) -> Array:
        """Returns the log-density of `value`."""

    def entropy(self) -> Array:
        """Returns the entropy, by default as a mean over 32 evenly spaced values of the noise."""
        return self._mean(lambda value: -self.log_prob(value))

    def kl(self, other: Self) -> Array:
        """Returns KL(self ‖ other), by default as a mean over the same 32 values of the noise."""

        def divergence(value: Array) -> Array:
            # Unlike the log-ratio, this estimator is never negative, and is flat where the two
            # agree.
            log_ratio = jnp.minimum(other.log_prob(value) - self.log_prob(value), 20)
            return jnp.expm1(log_ratio) - log_ratio

        return self._mean(divergence)

    def _mean(self, function: Callable[[Array], Array]) -> Array:
        shape = self.mode().shape
        return jax.vmap(lambda u: function(self.sample(jnp.full(shape, u))))(_QUANTILES).mean(0)


class Adapted(basic.Distribution):
    """A wrapper for a user's distribution.

    It stores only the network's outputs, so the user's class need not be a pytree.
    """

    outputs: Array
    kind: type[Distribution] = eqx.field(static=True)

    @property
    def count(self) -> int:
        return self.outputs.shape[-2]

    def sample(self, noise: Array) -> Array:
        return self.kind(self.outputs).sample(basic.above_zero(noise))

    def mode(self) -> Array:
        return self.kind(self.outputs).mode()

    def log_prob(self, draw: Array) -> Array:
        return self.kind(self.outputs).log_prob(draw).sum(-1)

    def log_likelihood(self, action: Array) -> Array:
        # Many densities are zero on a bound, where experts' actions often lie.
        return self.log_prob(jnp.clip(action, -_INSIDE, _INSIDE))

    def entropy(self) -> Array:
        return self.kind(self.outputs).entropy().sum(-1)

    def kl(self, other: Self) -> Array:
        return self.kind(self.outputs).kl(self.kind(other.outputs)).sum(-1)


def checked(code: Code, count: int) -> type[Distribution]:
    kind = code.supplied("distribution")
    if not (isinstance(kind, type) and issubclass(kind, Distribution)):
        raise TenonError(
            f"distribution is {brief(kind)}. Pass a subclass of tenon.extend.Distribution."
        )
    batch = count + 1

    def results(outputs: Array) -> dict[str, Any]:
        own = kind(outputs)
        value = own.sample(jnp.full((batch, count), 0.5))
        basics = {"sample": value, "mode": own.mode(), "log_prob": own.log_prob(value)}
        return basics | {"entropy": own.entropy(), "kl": own.kl(own)}

    try:
        given = jax.jit(results)(np.zeros((batch, count, kind.outputs_per_element), np.float32))
    except Exception as error:
        raise TenonError(
            f"The distribution {code.name} raised {type(error).__name__}: {error}. It needs "
            "outputs_per_element, __init__(outputs), sample(noise), mode() and log_prob(value)."
        ) from error
    for method in ("sample", "mode", "log_prob", "entropy", "kl"):
        values = np.asarray(given[method])
        if values.shape != (batch, count) or not np.isfinite(values).all():
            raise TenonError(
                f"For outputs of zero, {code.name}.{method} gave {brief(values)}. "
                f"Return a finite value for each element, here in the shape {batch, count}."
            )
    return kind
