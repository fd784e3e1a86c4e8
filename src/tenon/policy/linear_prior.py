"""An actor made of a linear rule, fitted to a log, plus a small correction from its network.

A plant's controller is often linear, and a network alone imitates it too roughly. A PI controller
accumulates its moves, so an error of a thousandth of the valve's range takes the plant far off.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.linear_rule import LinearRule
from tenon.distributions.basic import Distribution, stretches
from tenon.distributions.deterministic import Noisy
from tenon.distributions.heads import Head
from tenon.errors import TenonError
from tenon.nn.layers import on_device
from tenon.policy.builder import Networks
from tenon.policy.calm import columns_of, with_spread
from tenon.policy.policy import Actor, Policy
from tenon.policy.trunk import MAX_ONE_HOT, Purpose
from tenon.replay.trajectory import View
from tenon.runtime.precision import in_32_bits
from tenon.settings.groups import NetworkGroup, group
from tenon.settings.off_policy import USUAL_NOISE
from tenon.spaces.actions import Bounded
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Choices, Image, Numbers

_LEAST_REACH = 0.003
_OUT_OF_REACH = 3
_UNITS = 3
"""The number of ReLUs needed to compute the rule for one action element."""


class Prior(NamedTuple):
    """The fitted linear rule and its error. Gradient steps don't change them."""

    rule: LinearRule
    """The rule, as a function of the trunk's features."""
    reach: Any
    """The rule's RMS error on the log, per action element. It scales the network's correction."""


class ActorWithPrior(Actor):
    prior: Prior

    def from_outputs(self, outputs: Array, features: Array, mask: Array | None) -> Distribution:
        prior, policy = jax.lax.stop_gradient(self.prior), self.head(outputs, mask)
        factors: Any = policy.factors  # type: ignore[attr-defined]
        counts = [factor.count for factor in factors]
        rule = stretches(prior.rule(features), counts)
        shifted = map(_shifted, factors, rule, stretches(prior.reach[None], counts))
        return replace(policy, factors=tuple(shifted))  # type: ignore[call-arg]


def _shifted(factor: Any, rule: Array, reach: Array) -> Distribution:
    factor = replace(factor, mean=rule + reach * factor.mean)
    if isinstance(factor, Noisy):
        return factor
    # A head's log-spreads, from -5 to 2, become spreads from reach / e to the whole half-range.
    unit, own = jnp.log(reach), factor.log_std
    return replace(factor, log_std=unit + own * jnp.where(own > 0, -unit / 2, 1 / 5))


class NetworksWithPrior(Networks):
    def actor_with(self, head: Head) -> Actor:
        """Leaves room in each layer for the units that `folded` adds."""
        encoder, width = self.trunk(Purpose.POLICY), self.interface.actions.width
        hidden = [size - _UNITS * width for size in self.settings.hidden]
        torso = self.body(encoder.size, head.size, 0.0, hidden=hidden)
        blank = Prior(LinearRule.blank(encoder.size, width), np.ones(width))
        return ActorWithPrior(encoder, torso, head, jax.tree.map(on_device, blank))


NEEDED_SETTINGS = {"activation": "relu", "actor_layer_norm": False, "distribution": "gaussian"}
"""The settings under which the rule and the network can be folded into one ordinary network."""


def obstacle(settings: Any, interface: Interface) -> str | None:
    """Returns a requirement of the linear prior that the settings or spaces fail, or None."""
    actions = interface.actions
    is_bounded = all(isinstance(part, Bounded) for part in actions.parts)
    is_flat = all(
        max(x.sizes) <= MAX_ONE_HOT
        if isinstance(x, Choices)
        else isinstance(x, Numbers) and not isinstance(x, Image)
        for x in interface.leaves
    )
    needs = {
        "bounded continuous actions, with no budget": is_bounded and not interface.budget,
        "observations that are numbers or small choices": is_flat,
        "no memory, items, encoder, torso or critic_only": not (
            settings.memory
            or settings.items
            or settings.encoder
            or settings.torso
            or settings.hidden_keys
        ),
        "wider hidden layers": min(settings.hidden, default=0) > 2 * _UNITS * actions.width,
        **{f"{name}={x!r}": getattr(settings, name) == x for name, x in NEEDED_SETTINGS.items()},
    }
    return next((need for need, is_met in needs.items() if not is_met), None)


def networks_for(interface: Interface, settings: Any, rng: np.random.Generator) -> Networks:
    if not group(NetworkGroup, settings).linear_prior:
        return Networks(interface, settings, rng)
    if need := obstacle(settings, interface):
        raise TenonError(f"linear_prior needs {need}. Leave linear_prior out.")
    return NetworksWithPrior(interface, settings, rng)


@jax.jit
def features_of(policy: Policy, view: View) -> Array:
    return policy.actor.encoder(policy.normalized(view))


@in_32_bits
def with_fitted_prior(
    policy: Policy, view: View, action: np.ndarray, last: np.ndarray, may_replace: bool
) -> Policy:
    """Fits an unfitted rule to these steps, and freezes the statistics that it relies on.

    With `may_replace`, it also refits a rule that came from another controller's log.
    """
    actor, features = policy.actor, np.asarray(features_of(policy, view), float)
    assert isinstance(actor, ActorWithPrior)

    def reach_of(rule: LinearRule) -> np.ndarray:
        return np.sqrt(((rule(features) - action) ** 2).mean(0)).clip(_LEAST_REACH, 0.5)

    rule, reach = jax.tree.map(np.asarray, actor.prior)
    is_blank = (reach == 1).all()
    if not (is_blank or (may_replace and (reach_of(rule) > _OUT_OF_REACH * reach).any())):
        return policy
    rule = LinearRule.fitted(features, action.astype(float), last.astype(float))
    prior = jax.tree.map(on_device, Prior(rule, reach_of(rule)))
    no_correction = jax.tree.map(lambda x: on_device(np.zeros(x.shape)), actor.torso.output)
    actor = eqx.tree_at(lambda x: (x.prior, x.torso.output), actor, (prior, no_correction))
    return replace(policy, observations=policy.observations.frozen(), actor=actor)


def folded(policy: Policy) -> Policy:
    """Returns a policy with the same greedy actions, whose actor is an ordinary network."""
    if not isinstance(actor := policy.actor, ActorWithPrior):
        return policy
    (rule, reach), torso = jax.tree.map(np.asarray, actor.prior), actor.torso
    (first, *later), units = torso.hidden, _UNITS * len(reach)
    # last + clip(move, -m, m) = relu(last + 2) + relu(move + m) - relu(move - m) - 2 - m
    slope, move, most = (
        rule.weight - rule.last_weight,
        rule.bias - rule.last_bias,
        rule.largest_move,
    )
    arrays = [
        np.hstack([first.weight, rule.last_weight, slope, slope]),
        np.hstack([first.bias, rule.last_bias + 2, move + most, move - most]),
    ]
    for layer in later:
        weight = np.pad(layer.weight, (0, units))
        weight[-units:, -units:] = np.eye(units)
        arrays += [weight, np.pad(layer.bias, (0, units))]
    weight, bias = np.pad(torso.output.weight, [(0, units), (0, 0)]), np.array(torso.output.bias)
    places = columns_of(actor.head, 0)
    weight[:, places] *= reach
    weight[-units:, places] = np.kron([[1], [1], [-1]], np.eye(len(reach)))
    bias[places] = bias[places] * reach - 2 - most
    torso = jax.tree.unflatten(jax.tree.structure(torso), map(on_device, [*arrays, weight, bias]))
    plain = Actor(actor.encoder, torso, actor.head)
    return replace(policy, actor=with_spread(plain, USUAL_NOISE))
