"""Rebuilds a Stable-Baselines3 model as a seat, for `start_from`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from tenon.distributions.heads import ContinuousHead, SwitchHead
from tenon.errors import TenonError, brief, warn
from tenon.learners.learner import Learner, first_state
from tenon.nn.layers import MLP, on_device
from tenon.normalization.moments import Moments
from tenon.normalization.observations import ByBounds, ObservationNormalizer, Standardized
from tenon.policy.chain import without_offsets
from tenon.policy.policy import Policy
from tenon.replay.trajectory import View
from tenon.resolving.draft import Task
from tenon.resolving.resolve import resolve
from tenon.runtime.precision import in_32_bits
from tenon.seats.seat import Assignment, FrozenSeat
from tenon.seats.stable_baselines import (
    Layers,
    Network,
    needs_cloning,
    network_of,
    normalization_of,
)
from tenon.settings import ALGORITHMS
from tenon.spaces import tree
from tenon.spaces.actions import Bounded
from tenon.spaces.interface import Interface, SpacePair

_SAMPLES = 64
_TOLERANCE = 1e-3
_UNCLIPPED = 1e30
# Tenon limits a log standard deviation by a sigmoid. Around the usual ones, its inverse is about
# this line.
_USUAL_LOG_STD, _SLOPE = -1.5, 0.6


@dataclass(eq=False)
class ImportedSeat(FrozenSeat):
    """A model's policy, with what its own algorithm can take over besides."""

    network: Network
    gamma: float
    steps: int
    reward_unit: float
    """The reward that counts as 1 in the model's values."""
    typical_value: float
    """The root mean square of those values, in the reward's own units."""

    @classmethod
    def of(cls, model: Any) -> Self:
        network, normalization = network_of(model), normalization_of(model)
        task = Task(SpacePair(model.observation_space, model.action_space), slots=1)
        settings = resolve(_request(network, normalization), task).settings
        interface = task.interface(settings)
        actor = first_state(settings, interface, np.random.default_rng(0)).actor
        policy = Policy.around(_with_its_weights(actor, network, interface), interface, settings)
        policy = replace(policy, observations=_scalers(policy, interface, normalization))
        unit = 1.0
        if normalization is not None and normalization.norm_reward:
            unit = float(np.sqrt(normalization.ret_rms.var + normalization.epsilon))
        inside = " with its VecNormalize" if normalization else ", without a VecNormalize"
        origin = f"a {type(model).__name__} model of Stable-Baselines3{inside}"
        samples = _samples(model.observation_space, normalization)
        view = View(
            interface.observations.stack(list(map(interface.observations.copy, samples))), None
        )
        size = unit * _typical_value(network, policy, view)
        progress = float(model.gamma), int(model.num_timesteps), unit, size
        seat = cls(Assignment("", [None]), interface, settings, policy, origin, network, *progress)
        seat._require_the_same_actions(model, normalization, samples, view)
        return seat

    @property
    def critic_settings(self) -> dict[str, Any]:
        """The settings with which its own algorithm's critics have the model's layers."""
        if not self.network.critics:
            return {}
        widths = _widths(self.network.critics[0])
        return {"critic_hidden": widths, "layer_norm": False, "value_atoms": None}

    @in_32_bits
    def hand_over_values(self, learner: Learner[Any]) -> bool:
        """Gives a learner of the same algorithm the model's values, if its networks have room."""
        settings: Any = learner.settings
        if type(learner.all_settings) is not type(self.settings):
            return False
        policy, state = learner.policy, learner.state
        # Rewards are first scaled by the size of the values, as if after the model's steps.
        moments = ([max(self.steps, 1), 0], [0, 0], [self.typical_value**2, 0])
        returns = Moments(*(on_device(np.array(x, float)) for x in moments))
        policy = replace(policy, rewards=replace(policy.rewards, returns=returns))
        factor = self.reward_unit / float(policy.reward_scale(settings))
        if settings.acts_on_values:
            if settings.dueling or settings.value_atoms or settings.limits:
                return False
            policy = eqx.tree_at(
                lambda x: x.actor.torso.output,
                policy,
                replace_fn=lambda x: jax.tree.map(lambda y: factor * y, x),
            )
        elif (state := _with_critics(state, self.network, settings, factor)) is None:
            return False
        learner.state = state
        learner.adopt(policy)
        if settings.gamma != self.gamma:
            warn(
                f"The model learnt its values with gamma={self.gamma:g}, and this agent has "
                f"{settings.gamma:g}. To go on with the same task, pass gamma={self.gamma:g}."
            )
        return True

    def _require_the_same_actions(
        self, model: Any, normalization: Any, samples: Sequence[Any], view: View
    ) -> None:
        """Compares its actions with the model's, which may compute anything in a subclass."""
        actions, player = self.interface.actions, self.player(True)
        rows = player.behaviour(view, None)[:, : actions.width]  # type: ignore[attr-defined]
        differences = 0
        for seen, ours in zip(samples, actions.members(rows), strict=True):
            shown = normalization.normalize_obs(seen) if normalization else seen
            theirs = model.predict(shown, deterministic=True)[0]
            reach = np.maximum(np.abs(theirs), 1)
            differences += not (np.abs(ours - theirs) <= _TOLERANCE * reach).all()
        # Rounding may tip a near tie between two options.
        if differences > 1:
            raise needs_cloning("its actions are not those that its dense layers give")


def _request(network: Network, normalization: Any) -> Any:
    """Returns the settings with which Tenon's policy has the model's layers."""
    is_normalized = normalization is not None and normalization.norm_obs
    own: dict[str, Any] = {
        "network": "mlp",
        "hidden": _widths(network.policy),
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


def _widths(layers: Layers) -> tuple[int, ...]:
    return tuple(len(bias) for _, bias in layers[:-1])


def _with_its_weights(actor: Any, network: Network, interface: Interface) -> Any:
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


def _scalers(policy: Policy, interface: Interface, normalization: Any) -> ObservationNormalizer:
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
            mean, variance, limit = (
                own.mean,
                own.var + normalization.epsilon,
                normalization.clip_obs,
            )
        if isinstance(scaler, Standardized):
            scaler = scaler.fixed_at(mean, variance, limit)
        elif isinstance(scaler, ByBounds):
            origin = None if scaler.origin is None else on_device(mean)
            scaler = ByBounds(on_device(mean), on_device(variance), origin)
        scalers.append(scaler)
    return ObservationNormalizer(tuple(scalers))


def _samples(space: Any, normalization: Any) -> list[Any]:
    """Returns observations, which lie around the usual ones if the model knows those."""
    (own := copy.deepcopy(space)).seed(0)
    samples, rng = [own.sample() for _ in range(_SAMPLES)], np.random.default_rng(0)

    def moderate(value: Any, leaf: Any) -> Any:
        is_real = np.asarray(value).dtype.kind == "f"
        normal = rng.standard_normal(np.shape(value))
        return np.where(np.abs(value) > 1e6, normal, value).astype(leaf.dtype) if is_real else value

    def usual(value: Any, leaf: Any, moments: Any) -> Any:
        if moments is None:
            return moderate(value, leaf)
        around = moments.mean + np.sqrt(moments.var) * rng.standard_normal(leaf.shape)
        return around.astype(leaf.dtype) if leaf.dtype.kind == "f" else value

    moments = normalization.obs_rms if normalization and normalization.norm_obs else None
    if not (keys := tree.children(space)):
        return [usual(x, space, moments) for x in samples]
    return [{k: usual(x[k], keys[k], (moments or {}).get(k)) for k in keys} for x in samples]


@in_32_bits
def _typical_value(network: Network, policy: Policy, view: View) -> float:
    shown = policy.normalized(without_offsets(view, policy.observations.origins()))
    inputs, layers = (
        np.asarray(policy.actor.encoder(shown)),
        (network.critics or [network.policy])[0],
    )
    if len(layers[0][0]) > inputs.shape[1]:
        policy_now = policy.actor(shown)
        inputs = np.hstack([inputs, policy_now.action(policy_now.mode())])
    sizes = len(layers[0][0]), _widths(layers), len(layers[-1][1])
    blank = MLP(*sizes, network.activation, np.random.default_rng(0), 0.0)
    values = _filled(blank, layers)(inputs)
    return max(float(np.sqrt(np.mean(np.square(values)))), 1e-6)


def _with_critics(state: Any, network: Network, settings: Any, factor: float) -> Any:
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


def require_the_same_spaces(source: ImportedSeat, interface: Interface) -> None:
    try:
        source.interface.require_same(interface.spaces)
    except TenonError as error:
        raise TenonError(
            f"The model's spaces aren't this environment's. {error} Wrap the environment as the "
            f"model's was, which observes {brief(source.interface.spaces.observation)}."
        ) from None
