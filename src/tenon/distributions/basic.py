"""Distributions over a part of an action, and their product.

A distribution yields a *draw*, which its `action` method turns into the action. The two differ
where the action would lose what the log-probability needs: in float32, tanh(10) and tanh(20) are
both 1.

Parameters have the shape `[..., count]` for `count` independent elements. Log-probability, entropy
and KL are summed over the elements. Sampling is a function of uniform noise, because for a call as
small as one action, NumPy draws noise at a fraction of the cost of a JAX key.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from tenon.spaces.alternatives import Condition, in_use

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# An illegal option's logit. Its exponential is exactly 0, and unlike -inf it can be multiplied by
# 0.
ILLEGAL = -1e30

NEAR_BOUND = 0.99
"""An action beyond this magnitude counts as on the bound, which a squashed action never reaches."""


class Distribution(eqx.Module):
    @property
    @abstractmethod
    def count(self) -> int:
        """The length of a draw."""

    @property
    def noise_size(self) -> int:
        return self.count

    @abstractmethod
    def sample(self, noise: Array) -> Array:
        """Turns noise `[..., noise_size]` in [0, 1) into a draw, reparameterized if continuous."""

    @abstractmethod
    def mode(self) -> Array:
        """Returns the draw that a deterministic policy uses."""

    def action(self, draw: Array) -> Array:
        return draw

    @abstractmethod
    def log_prob(self, draw: Array) -> Array:
        """Returns the log-probability or log-density of the draw's action."""

    def log_likelihood(self, action: Array) -> Array:
        """Returns the log-likelihood of an action whose draw is unknown. It may lie on a bound."""
        return self.log_prob(action)

    @abstractmethod
    def entropy(self) -> Array: ...

    @abstractmethod
    def kl(self, other: Self) -> Array:
        """Returns KL(self ‖ other)."""

    def imitation_loss(self, other: Self) -> Array:
        """Returns the loss, in nats, that `other` minimizes to imitate this distribution."""
        return self.kl(other)

    def only(self, used: Array) -> Self:
        """Returns it with the elements that aren't `used` fixed at their lowest value.

        They then count in no probability or entropy. A choice is fixed by its mask instead.
        """
        return self

    @property
    def elements_used(self) -> Any:
        return self.count

    def saturation(self) -> Array:
        """Returns how far, in nats, the parameters are into a region with almost no gradient.

        There, samples and entropy barely respond to the parameters. An algorithm that relies on
        their gradients must push the distribution back, or it would stay there.
        """
        return jnp.zeros(())


def above_zero(noise: Array) -> Array:
    """Replaces noise of 0 with 2**-25, half of the step between uniform float32 values."""
    return jnp.maximum(noise, 2.0**-25)


def standard_normal(noise: Array) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * above_zero(noise) - 1)


class Categorical(Distribution):
    log_probs: Array
    """The log-probabilities, `[..., count, options]`."""

    @classmethod
    def from_logits(cls, logits: Array, legal: Array | None = None) -> Self:
        if legal is not None:
            logits = jnp.where(legal, logits, ILLEGAL)
        return cls(jax.nn.log_softmax(logits))

    @classmethod
    def bernoulli(cls, logits: Array, legal: Array | None = None) -> Self:
        """Returns binary elements that are each 1 with probability sigmoid(logit)."""
        return cls.from_logits(jnp.stack([jnp.zeros_like(logits), logits], axis=-1), legal)

    @property
    def count(self) -> int:
        return self.log_probs.shape[-2]

    @property
    def noise_size(self) -> int:
        return self.count * self.log_probs.shape[-1]

    def sample(self, noise: Array) -> Array:
        gumbel = -jnp.log(-jnp.log(above_zero(noise))).reshape(self.log_probs.shape)
        return jnp.argmax(self.log_probs + gumbel, axis=-1).astype(jnp.float32)

    def mode(self) -> Array:
        return jnp.argmax(self.log_probs, axis=-1).astype(jnp.float32)

    def log_prob(self, draw: Array) -> Array:
        # A gather's gradient is a scatter, which is slower on the CPU than this comparison.
        drawn = jax.nn.one_hot(draw.astype(jnp.int32), self.log_probs.shape[-1], dtype=bool)
        return jnp.where(drawn, self.log_probs, 0).sum((-2, -1))

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum((-2, -1))

    def kl(self, other: Self) -> Array:
        return (jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum((-2, -1))

    def saturation(self) -> Array:
        below_uniform = -self.log_probs - math.log(self.log_probs.shape[-1])
        neglect = jnp.where(self.log_probs > ILLEGAL / 2, jax.nn.relu(below_uniform - 4), 0)
        return neglect.mean(-1).sum(-1)


class Ordered(Categorical):
    """A categorical distribution with a Gaussian's shape over evenly spaced values in [-1, 1]."""

    location: Any = None

    @classmethod
    def around(cls, location: Array, spread: Array, options: int, legal: Array | None) -> Self:
        values: Any = np.linspace(-1, 1, options, dtype=np.float32)[None, None]
        # Without a floor on the spread, the logits' gradients would be unbounded.
        spread = spread + 0.4 / (options - 1)
        logits = -0.5 * ((values - location[..., None]) / spread[..., None]) ** 2
        return replace(cls.from_logits(logits, legal), location=location)

    def saturation(self) -> Array:
        step = 2 / (self.log_probs.shape[-1] - 1)
        return (jax.nn.relu(jnp.abs(self.location) - 1 - step) ** 2).sum(-1)


class Gaussian(Distribution):
    """A diagonal Gaussian. Bounded draws are clipped when converted to the environment's units."""

    mean: Array
    log_std: Array
    limit: float = eqx.field(static=True, default=math.inf)
    """The magnitude at which draws are clipped. All larger draws give the same action."""
    used: Any = eqx.field(default=None, kw_only=True)

    @property
    def count(self) -> int:
        return self.mean.shape[-1]

    @property
    def elements_used(self) -> Any:
        return self.count if self.used is None else self.used.sum(-1)

    def only(self, used: Array) -> Self:
        lowest = -self.limit if self.limit < math.inf else 0
        return replace(self, mean=jnp.where(used, self.mean, lowest), used=used)

    def if_used(self, terms: Array) -> Array:
        return terms if self.used is None else jnp.where(self.used, terms, 0)

    def sample(self, noise: Array) -> Array:
        return self.mean + self.if_used(jnp.exp(self.log_std) * standard_normal(noise))

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, draw: Array) -> Array:
        return self.if_used(self._log_densities(draw)).sum(-1)

    def log_likelihood(self, action: Array) -> Array:
        # An action at the limit has the probability of all the draws beyond it.
        at_limit = jnp.abs(action) >= self.limit - 1e-6
        edge = jnp.where(at_limit, self.limit, 0)
        past_edge = (jnp.sign(action) * self.mean - edge) * jnp.exp(-self.log_std)
        terms = jnp.where(at_limit, log_ndtr(past_edge), self._log_densities(action))
        return self.if_used(terms).sum(-1)

    def _log_densities(self, draw: Array) -> Array:
        deviation = (draw - self.mean) * jnp.exp(-self.log_std)
        return -0.5 * deviation**2 - self.log_std - _LOG_SQRT_2PI

    def entropy(self) -> Array:
        return self.if_used(self.log_std + 0.5 + _LOG_SQRT_2PI).sum(-1)

    def kl(self, other: Self) -> Array:
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return self.if_used(0.5 * (jnp.expm1(2 * log_ratio) + shift**2) - log_ratio).sum(-1)


class Squashed(Distribution):
    """The tanh of a Gaussian. The draw is the Gaussian sample, before the tanh."""

    base: Gaussian

    @property
    def count(self) -> int:
        return self.base.count

    @property
    def elements_used(self) -> Any:
        return self.base.elements_used

    def only(self, used: Array) -> Self:
        return replace(self, base=self.base.only(used))

    def sample(self, noise: Array) -> Array:
        return self.base.sample(noise)

    def mode(self) -> Array:
        # This is really the median, since a wide squashed Gaussian's density peaks at the bounds.
        return self.base.mean

    def action(self, draw: Array) -> Array:
        used = self.base.used
        return jnp.tanh(draw) if used is None else jnp.where(used, jnp.tanh(draw), -1)

    def log_prob(self, draw: Array) -> Array:
        return self.base.log_prob(draw) - self.base.if_used(_log_tanh_slope(draw)).sum(-1)

    def log_likelihood(self, action: Array) -> Array:
        inside, limit = jnp.abs(action) < NEAR_BOUND, math.atanh(NEAR_BOUND)
        draw = jnp.where(
            inside, jnp.arctanh(jnp.where(inside, action, 0)), limit * jnp.sign(action)
        )
        slopes = self.base.if_used(jnp.where(inside, _log_tanh_slope(draw), 0))
        return replace(self.base, limit=limit).log_likelihood(draw) - slopes.sum(-1)

    def entropy(self) -> Array:
        std = jnp.exp(self.base.log_std)
        slopes = _mean_log_tanh_slope(self.base.mean, std)
        return self.base.entropy() + self.base.if_used(slopes).sum(-1)

    def kl(self, other: Self) -> Array:
        # An invertible map leaves a KL divergence as it is.
        return self.base.kl(other.base)


def _log_tanh_slope(x: Array) -> Array:
    """Returns log(1 - tanh(x)²), in a form that stays accurate where tanh(x) rounds to 1."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


_HERMITE = np.polynomial.hermite_e.hermegauss(20)
_LEGENDRE = np.polynomial.legendre.leggauss(20)


def _mean_log_tanh_slope(mean: Array, std: Array) -> Array:
    """Returns E[log(1 - tanh(x)²)] for x ~ N(mean, std²), by quadrature.

    The integrand is 2 (log 2 - |x| - log(1 + exp(-2|x|))). Gauss-Hermite nodes resolve its bend at
    0 for a narrow Gaussian, but step over it for a wide one. For a wide one, E|x| has a closed
    form, and the remaining term vanishes beyond |x| = 7, so the nodes are put on that interval
    instead.
    """

    def along_nodes(values: np.ndarray) -> Array:
        return jnp.asarray(values, jnp.float32).reshape(-1, *(1,) * mean.ndim)

    nodes, weights = map(along_nodes, _HERMITE)
    narrow = (weights * _log_tanh_slope(mean[None] + std[None] * nodes)).sum(0)

    def density(x: Array) -> Array:
        return jnp.exp(-0.5 * ((x - mean[None]) / wide_std[None]) ** 2) / wide_std[None]

    wide_std = jnp.maximum(std, 1.0)
    distances = 3.5 * (_LEGENDRE[0] + 1)
    weights = along_nodes(3.5 * _LEGENDRE[1] * np.log1p(np.exp(-2 * distances)))
    nodes = along_nodes(distances)
    remainder = (weights * (density(nodes) + density(-nodes))).sum(0) / math.sqrt(2 * math.pi)
    z = mean / (wide_std * math.sqrt(2))
    mean_distance = wide_std * math.sqrt(2 / math.pi) * jnp.exp(-(z**2)) + mean * jax.lax.erf(z)
    wide = 2 * (math.log(2) - mean_distance - remainder)
    return jnp.where(std <= 1, narrow / math.sqrt(2 * math.pi), wide)


class Product(Distribution):
    """The joint distribution of independent factors, whose draws are concatenated."""

    factors: tuple[Distribution, ...]
    conditions: tuple[Condition, ...] = eqx.field(static=True, default=())
    """For each factor, the OneOf alternatives that must be chosen for the factor to count."""

    @property
    def count(self) -> int:
        return sum(factor.count for factor in self.factors)

    @property
    def noise_size(self) -> int:
        return sum(factor.noise_size for factor in self.factors)

    def sample(self, noise: Array) -> Array:
        shares = stretches(noise, [factor.noise_size for factor in self.factors])
        draws = [factor.sample(share) for factor, share in zip(self.factors, shares, strict=True)]
        return jnp.concatenate(draws, axis=-1)

    def mode(self) -> Array:
        return jnp.concatenate([factor.mode() for factor in self.factors], axis=-1)

    def given(self, draw: Array) -> "Product":
        """Returns each element's distribution, conditioned on the earlier elements of `draw`."""
        return self

    def saturation(self) -> Array:
        """Returns the factors' total saturation, plus a term for Gaussian means past their limit.

        Past the limit, draws are clipped and all give the same action.
        """
        clipped = (x for x in self.factors if isinstance(x, Gaussian) and x.limit < math.inf)
        past = [(jax.nn.relu(jnp.abs(x.mean) - x.limit) ** 2).sum(-1) for x in clipped]
        return sum([*past, *(factor.saturation() for factor in self.factors)], jnp.zeros(()))

    def action(self, draw: Array) -> Array:
        return jnp.concatenate(
            [factor.action(share) for factor, share in self._by_factor(draw)], -1
        )

    def log_prob(self, draw: Array) -> Array:
        return self.of_those_used((x.log_prob(share) for x, share in self._by_factor(draw)), draw)

    def log_likelihood(self, action: Array) -> Array:
        terms = (factor.log_likelihood(share) for factor, share in self._by_factor(action))
        return self.of_those_used(terms, action)

    def entropy(self) -> Array:
        return self._expected(factor.entropy() for factor in self.factors)

    def kl(self, other: Self) -> Array:
        return self._expected(p.kl(q) for p, q in zip(self.factors, other.factors, strict=True))

    def of_those_used(self, terms: Iterator[Array], rows: Array) -> Array:
        """Sums one term per factor, skipping the OneOf alternatives that a row didn't choose."""
        pairs = zip_longest(terms, self.conditions)
        return _total(jnp.where(in_use(when, rows), x, 0) if when else x for x, when in pairs)

    def _expected(self, terms: Iterator[Array]) -> Array:
        columns = accumulate((factor.count for factor in self.factors), initial=0)
        at: dict[int, Any] = dict(zip(columns, self.factors, strict=False))

        def chance(condition: Condition) -> Array:
            return jnp.exp(
                sum(at[column].log_probs[..., 0, option] for column, option in condition)
            )

        pairs = zip_longest(terms, self.conditions)
        return _total(chance(when) * x if when else x for x, when in pairs)

    def _by_factor(self, draw: Array) -> Iterator[tuple[Distribution, Array]]:
        shares = stretches(draw, [factor.count for factor in self.factors])
        return zip(self.factors, shares, strict=True)


def stretches(rows: Array, lengths: list[int]) -> list[Array]:
    """Cuts the last axis into consecutive pieces."""
    ends = np.cumsum(lengths)
    return [rows[..., end - length : end] for end, length in zip(ends, lengths, strict=True)]


def _total(terms: Iterator[Any]) -> Array:
    return sum(terms, next(terms))
