"""A head whose continuous elements are deterministic, and explore by added noise."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import (
    NEAR_BOUND,
    Distribution,
    Gaussian,
    Product,
    Squashed,
    standard_normal,
    stretches,
)
from tenon.distributions.heads import ChoiceHead, OrdinalHead, ProductHead
from tenon.nn.layers import on_device
from tenon.settings.algorithm import Family
from tenon.spaces.actions import ActionSpace

# The noise used until the first update. It spreads actions over their whole range.
_WARM_UP_NOISE = 0.6


class Noisy(Gaussian):
    """A deterministic action plus Gaussian noise. The noise is clipped to ±`clip`."""

    clip: Any = np.float32(np.inf)
    excess: Any = np.float32(0)
    """The `saturation` of the distribution that the action came from."""

    def saturation(self) -> Array:
        return self.excess

    def sample(self, noise: Array) -> Array:
        offset = jnp.exp(self.log_std) * standard_normal(noise)
        return self.mean + self.if_used(jnp.clip(offset, -self.clip, self.clip))


def with_noise(policy: Product, std: Any = 1.0, clip: Any = 0.0) -> Product:
    """Returns the policy with new noise on its continuous elements, by default none."""

    def changed(factor: Any) -> Any:
        if not isinstance(factor, Noisy):
            return factor
        log_std = jnp.log(jnp.maximum(std, 1e-8))
        return replace(factor, log_std=jnp.full_like(factor.mean, log_std), clip=clip)

    return replace(policy, factors=tuple(map(changed, policy.factors)))


def cloning_loss(policy: Product, action: Array) -> Array:
    """Returns the squared error for continuous elements plus the cross-entropy for choices."""
    shares = stretches(action, [factor.count for factor in policy.factors])
    losses = (
        x.if_used((x.mean - share) ** 2).sum(-1)
        if isinstance(x, Noisy)
        else -x.log_likelihood(share)
        for x, share in zip(policy.factors, shares, strict=True)
    )
    return policy.of_those_used(losses, action)


def _excess(factor: Distribution) -> Array:
    """Returns a factor's saturation, including how far a tanh is into its flat region.

    A deterministic actor has no entropy bonus to keep it out of that region.
    """
    if isinstance(factor, Squashed):
        return jax.nn.relu(jnp.abs(factor.mode()) - math.atanh(NEAR_BOUND)).sum(-1)
    return factor.saturation()


class DeterministicHead(ProductHead):
    """A head that outputs the mode of each continuous element's distribution, plus noise.

    Using the mode lets it take over the weights of any policy.
    """

    exploration: Array
    """The standard deviation of the noise."""

    def __init__(self, actions: ActionSpace, family: Family | None) -> None:
        super().__init__(actions, family, spread_by_state=False)
        self.exploration = on_device(np.array(_WARM_UP_NOISE))

    def __call__(self, outputs: Array, mask: Array | None) -> Product:
        def noisy(head: Any, factor: Any) -> Any:
            if isinstance(head, ChoiceHead | OrdinalHead):
                return factor
            mean, limit = factor.action(factor.mode()), 1 if head.bounded else math.inf
            used = getattr(factor.base if isinstance(factor, Squashed) else factor, "used", None)
            spread = jnp.full_like(mean, log_std)
            return Noisy(mean, spread, limit, excess=_excess(factor), used=used)

        policy = super().__call__(outputs, mask)
        log_std = jax.lax.stop_gradient(jnp.log(self.exploration))
        return replace(policy, factors=tuple(map(noisy, self.parts, policy.factors)))
