"""Converts a Stable-Baselines3 model's layers and statistics into Tenon's networks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from tenon.distributions.heads import ContinuousHead, SwitchHead
from tenon.nn.layers import MLP, on_device
from tenon.normalization.observations import ByBounds, ObservationNormalizer, Standardized
from tenon.policy.chain import without_offsets
from tenon.policy.policy import Policy
from tenon.replay.trajectory import View
from tenon.runtime.precision import in_32_bits
from tenon.seats.stable_baselines import Layers, Network, needs_cloning
from tenon.settings import ALGORITHMS
from tenon.spaces.actions import Bounded
from tenon.spaces.interface import Interface

_UNCLIPPED = 1e30
# Tenon limits a log standard deviation by a sigmoid. Around the usual ones, its inverse is about
# this line.
_USUAL_LOG_STD, _SLOPE = -1.5, 0.6


def settings_with_its_layers(network: Network, normalization: Any) -> Any:
    """Returns the settings with which Tenon's policy has the model's layers."""
    is_normalized = normalization is not None and normalization.norm_obs
    own: dict[str, Any] = {
        "network": "mlp",
        "hidden": widths(network.policy),
        "activation": network.activation,
        "normalize_observations": is_normalized,
        "clip_observations": float(normalization.clip_obs) if is_normalized else None,
    }
    if network.algorithm == "dqn":
        own |= {"dueling": False, "layer_norm": False}
    else:
        own |= {"actor_layer_norm": False}
    if network.algorithm in ("sac", "td3"):
        own |= {"weight_norm": False}
    return ALGORITHMS[network.algorithm](**own)


def widths(layers: Layers) -> tuple[int, ...]:
    return tuple(len(bias) for _, bias in layers[:-1])


def with_its_weights(actor: Any, network: Network, interface: Interface) -> Any:
    *hidden, (weight, bias) = network.policy
    if network.algorithm != "dqn":
        heads, outputs = zip(*_heads(actor.head.parts, network, interface), strict=True)
        actor = eqx.tree_at(lambda x: x.head.parts, actor, heads)
        weight, bias = (layer := np.hstack(outputs))[:-1], layer[-1]
    if (torso := _filled(actor.torso, [*hidden, (weight, bias)])) is None:
        raise needs_cloning("Tenon encodes its observations or its actions in another way")
    return eqx.tree_at(lambda x: x.torso, actor, torso)


def _heads(heads: Sequence[Any], network: Network, interface: Interface) -> Any:
    """Yields each of the action's parts as its head, and its layer with the bias in a last row."""
    layer, space = np.vstack(network.policy[-1]), interface.actions.declared
    for head, part in zip(heads, interface.actions.parts, strict=True):
        if isinstance(head, SwitchHead):
            yield head, layer[:, part.elements]
        elif not isinstance(head, ContinuousHead):
            options = np.ravel(getattr(space, "nvec", getattr(space, "n", 0)))
            if not options.all():
                raise needs_cloning("its continuous actions are rounded to whole numbers")
            firsts = (options.cumsum() - options)[part.elements]
            yield head, layer[:, np.add.outer(firsts, np.arange(head.options)).ravel()]
        elif network.log_std_layer is not None:
            spread = _SLOPE * np.vstack(network.log_std_layer[0])
            spread[-1] += (
                ContinuousHead.output_for(np.array(_USUAL_LOG_STD)) - _SLOPE * _USUAL_LOG_STD
            )
            yield head, np.hstack([layer, spread])
        elif network.log_std is not None and isinstance(part, Bounded):
            # Its Gaussian is in the action's own units, and Tenon's has the bounds at -1 and 1.
            radius, location = (part.high - part.low) / 2, layer[:, part.elements]
            location[-1] -= (part.high + part.low) / 2
            spread = on_device(network.log_std[part.elements] - np.log(radius))
            yield eqx.tree_at(lambda x: x.log_spread, head, spread), location / radius
        else:
            yield head, layer


def _filled(torso: Any, layers: Layers) -> Any:
    """Returns the MLP with these weights, or None if they have other shapes."""
    theirs = [array for layer in layers for array in layer]
    if [x.shape for x in jax.tree.leaves(torso)] != [x.shape for x in theirs] or torso.layer_norm:
        return None
    return jax.tree.unflatten(jax.tree.structure(torso), map(on_device, theirs))


def scalers_of(policy: Policy, interface: Interface, normalization: Any) -> ObservationNormalizer:
    """Returns scalers that do what `VecNormalize` does, and leave the other leaves as they are."""
    moments = normalization.obs_rms if normalization and normalization.norm_obs else {}
    if isinstance(moments, dict):
        by_leaf = {f"observation[{key!r}]": each for key, each in moments.items()}
    else:
        by_leaf = {"observation": moments}
    scalers = []
    for leaf, scaler in zip(interface.leaves, policy.observations.leaves, strict=True):
        mean, variance, limit = np.zeros(leaf.shape), np.ones(leaf.shape), _UNCLIPPED
        if own := by_leaf.get(leaf.name):
            mean, variance = own.mean, own.var + normalization.epsilon
            limit = normalization.clip_obs
        if isinstance(scaler, Standardized):
            scaler = scaler.fixed_at(mean, variance, limit)
        elif isinstance(scaler, ByBounds):
            origin = None if scaler.origin is None else on_device(mean)
            scaler = ByBounds(on_device(mean), on_device(variance), origin)
        scalers.append(scaler)
    return ObservationNormalizer(tuple(scalers))


@in_32_bits
def typical_value_of(network: Network, policy: Policy, view: View) -> float:
    shown = policy.normalized(without_offsets(view, policy.observations.origins()))
    inputs = np.asarray(policy.actor.encoder(shown))
    layers = (network.critics or [network.policy])[0]
    if len(layers[0][0]) > inputs.shape[1]:
        policy_now = policy.actor(shown)
        inputs = np.hstack([inputs, policy_now.action(policy_now.mode())])
    sizes = len(layers[0][0]), widths(layers), len(layers[-1][1])
    blank = MLP(*sizes, network.activation, np.random.default_rng(0), 0.0)
    values = _filled(blank, layers)(inputs)
    return max(float(np.sqrt(np.mean(np.square(values)))), 1e-6)


def with_its_critics(state: Any, network: Network, settings: Any, factor: float) -> Any:
    """Returns the state with the model's critics in its own units, or None if they don't fit."""
    critic, is_of_actions = state.critic, hasattr(state.critic, "torsos")
    torsos = []
    for index, torso in enumerate(critic.torsos if is_of_actions else [critic.torso]):
        *hidden, (weight, bias) = network.critics[index % len(network.critics)]
        torsos.append(_filled(torso, [*hidden, (factor * weight, factor * bias)]))
    if None in torsos or settings.activation != network.activation:
        return None
    if not is_of_actions:
        return state._replace(critic=critic._replace(torso=torsos[0]))
    critic = replace(critic, torsos=torsos)
    own = {name: critic for name in ("critic", "target", "target_critic") if name in state._fields}
    if network.temperature and settings.tune_temperature:
        ratio = factor * network.temperature / settings.temperature
        own["log_temperature"] = on_device(np.full(state.log_temperature.shape, np.log(ratio)))
    return state._replace(**own)
