"""The Beta distribution, rescaled to [-1, 1].

The textbook formulas subtract log-gammas that grow with the concentration, so in float32 they lose
every digit once a policy is nearly deterministic. The formulas here use Stirling's approximation to
cancel the large terms analytically.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln

from tenon.distributions.basic import NEAR_BOUND, Distribution, above_zero, standard_normal

# Each proposal is accepted at least 95% of the time, so all six fail once in 64 million draws.
_PROPOSALS = 6


class Beta(Distribution):
    """A Beta distribution whose two shape parameters are at least 1.

    For a Beta variate x in [0, 1], the draw is logit(x) / 2 = atanh(action).
    """

    alpha: Array
    beta: Array

    @property
    def count(self) -> int:
        return self.alpha.shape[-1]

    @property
    def noise_size(self) -> int:
        return 4 * _PROPOSALS * self.count

    def sample(self, noise: Array) -> Array:
        noise = noise.reshape(*self.alpha.shape, 2, 2, _PROPOSALS)
        gammas = _gamma(jnp.stack([self.alpha, self.beta], axis=-1), noise)
        return 0.5 * jnp.log(gammas[..., 0] / gammas[..., 1])

    def mode(self) -> Array:
        # At alpha = beta = 1 every point is a mode; the floor picks the middle.
        tiny = jnp.finfo(jnp.float32).tiny
        above, below = (jnp.log(jnp.maximum(shape - 1, tiny)) for shape in (self.alpha, self.beta))
        return 0.5 * (above - below)

    def action(self, draw: Array) -> Array:
        return jnp.tanh(draw)

    def log_prob(self, draw: Array) -> Array:
        log_mean, log_rest = self._log_means()
        return self._log_density(
            jax.nn.log_sigmoid(2 * draw) - log_mean, jax.nn.log_sigmoid(-2 * draw) - log_rest
        )

    def log_likelihood(self, action: Array) -> Array:
        return self.log_prob(jnp.arctanh(jnp.clip(action, -NEAR_BOUND, NEAR_BOUND)))

    def entropy(self) -> Array:
        return -self._log_density(*self._expected_log_ratios())

    def kl(self, other: Self) -> Array:
        ours, theirs = self._log_means(), other._log_means()
        x_ratio, rest_ratio = self._expected_log_ratios()
        return self._log_density(x_ratio, rest_ratio) - other._log_density(
            x_ratio + (ours[0] - theirs[0]), rest_ratio + (ours[1] - theirs[1])
        )

    def saturation(self) -> Array:
        # As a shape parameter nears 1, it stops responding to the network output behind it.
        excess = jnp.maximum(jnp.stack([self.alpha, self.beta]) - 1, 1e-7)
        return jax.nn.relu(-jnp.log(excess) - 1).sum((0, -1))

    def _log_means(self) -> tuple[Array, Array]:
        """Returns log E[x] and log E[1 - x]."""
        return -jnp.log1p(self.beta / self.alpha), -jnp.log1p(self.alpha / self.beta)

    def _expected_log_ratios(self) -> tuple[Array, Array]:
        """Returns the expected values of `_log_density`'s two arguments."""
        both = _digamma_remainder(self.alpha + self.beta)
        return _digamma_remainder(self.alpha) - both, _digamma_remainder(self.beta) - both

    def _log_density(self, x_ratio: Array, rest_ratio: Array) -> Array:
        """Returns the log-density, given log(x / E[x]) and log((1 - x) / E[1 - x]).

        The result is linear in both arguments, so their means give the mean log-density.
        """
        alpha, beta, total = self.alpha, self.beta, self.alpha + self.beta
        at_mean = (
            0.5 * jnp.log(total / alpha * total / beta * total / (2 * math.pi))
            + _log_gamma_remainder(total)
            - _log_gamma_remainder(alpha)
            - _log_gamma_remainder(beta)
        )
        stretch = math.log(2)
        return ((alpha - 1) * x_ratio + (beta - 1) * rest_ratio + at_mean - stretch).sum(-1)


def _log_gamma_remainder(x: Array) -> Array:
    """Returns log Γ(x) minus Stirling's approximation of it."""
    small = jnp.minimum(x, 5.0)
    exact = gammaln(small) - (small - 0.5) * jnp.log(small) + small - 0.5 * math.log(2 * math.pi)
    r = 1 / x
    return jnp.where(x < 5, exact, r * (1 / 12 - r**2 * (1 / 360 - r**2 / 1260)))


def _digamma_remainder(x: Array) -> Array:
    """Returns ψ(x) - log x."""
    small = jnp.minimum(x, 5.0)
    r = 1 / x
    series = -r / 2 - r**2 * (1 / 12 - r**2 * (1 / 120 - r**2 / 252))
    return jnp.where(x < 5, digamma(small) - jnp.log(small), series)


@jax.custom_jvp
def _gamma(shape: Array, noise: Array) -> Array:
    """Samples Gamma(shape ≥ 1) from noise `[..., 2, proposals]` (Marsaglia and Tsang, 2000).

    All proposals are made at once, whereas `jax.random.gamma` would loop over each element.
    """
    normal, uniform = standard_normal(noise[..., 0, :]), above_zero(noise[..., 1, :])
    d = shape[..., None] - 1 / 3
    step = normal / jnp.sqrt(9 * d)
    # This is 1 - v + log v for v = (1 + step)³, rearranged to stay precise for a small step.
    excess = 3 * (jnp.log1p(step) - step) - step**2 * (3 + step)
    accepted = (step > -1) & (jnp.log(uniform) < 0.5 * normal**2 + d * excess)
    proposals = jnp.where(accepted, d * (1 + step) ** 3, d)
    return jnp.take_along_axis(proposals, jnp.argmax(accepted, -1, keepdims=True), -1)[..., 0]


@_gamma.defjvp
def _gamma_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Differentiates a sample by implicit reparameterization (Figurnov et al., 2018)."""
    shape, noise = primals
    sample = _gamma(shape, noise)
    # The exact derivative is a series of about √shape terms. Above a shape of 30, the derivative of
    # the Wilson-Hilferty transform, which generates the proposals, matches it to four digits.
    d = shape - 1 / 3
    near_normal = 1.5 * (sample / d) ** (2 / 3) - 0.5 * sample / d
    small = shape < 30
    exact = jax.lax.random_gamma_grad(jnp.where(small, shape, 1), jnp.where(small, sample, 1))
    return sample, jnp.where(small, exact, near_normal) * tangents[0]
