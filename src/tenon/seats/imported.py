"""Rebuilds a Stable-Baselines3 model as a seat, for `start_from`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np

from tenon.errors import TenonError, brief, warn
from tenon.learners.learner import Learner, first_state
from tenon.nn.layers import on_device
from tenon.normalization.moments import Moments
from tenon.policy.policy import Policy
from tenon.replay.trajectory import View
from tenon.resolving.draft import Task
from tenon.resolving.resolve import resolve
from tenon.runtime.precision import in_32_bits
from tenon.seats.imported_weights import (
    scalers_of,
    settings_with_its_layers,
    typical_value_of,
    widths,
    with_its_critics,
    with_its_weights,
)
from tenon.seats.seat import Assignment, FrozenSeat
from tenon.seats.stable_baselines import Network, needs_cloning, network_of, normalization_of
from tenon.spaces import tree
from tenon.spaces.interface import Interface, SpacePair

_SAMPLES = 64
_TOLERANCE = 1e-3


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
        settings = resolve(settings_with_its_layers(network, normalization), task).settings
        interface = task.interface(settings)
        actor = first_state(settings, interface, np.random.default_rng(0)).actor
        policy = Policy.around(with_its_weights(actor, network, interface), interface, settings)
        policy = replace(policy, observations=scalers_of(policy, interface, normalization))
        unit = 1.0
        if normalization is not None and normalization.norm_reward:
            unit = float(np.sqrt(normalization.ret_rms.var + normalization.epsilon))
        inside = " with its VecNormalize" if normalization else ", without a VecNormalize"
        origin = f"Stable-Baselines3's {type(model).__name__}{inside}"
        samples = _samples(model.observation_space, normalization)
        view = View(
            interface.observations.stack(list(map(interface.observations.copy, samples))), None
        )
        size = unit * typical_value_of(network, policy, view)
        progress = float(model.gamma), int(model.num_timesteps), unit, size
        seat = cls(Assignment("", [None]), interface, settings, policy, origin, network, *progress)
        seat._require_the_same_actions(model, normalization, samples, view)
        return seat

    @property
    def critic_settings(self) -> dict[str, Any]:
        """The settings with which its own algorithm's critics have the model's layers."""
        if not self.network.critics:
            return {}
        hidden = widths(self.network.critics[0])
        return {"critic_hidden": hidden, "layer_norm": False, "value_atoms": None}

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
        elif (state := with_its_critics(state, self.network, settings, factor)) is None:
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


def require_the_same_spaces(source: ImportedSeat, interface: Interface) -> None:
    try:
        source.interface.require_same(interface.spaces)
    except TenonError as error:
        cause = str(error).partition(". ")[0]
        raise TenonError(
            f"The model's spaces aren't this environment's. {cause}. Wrap the environment as the "
            f"model's was, which observes {brief(source.interface.spaces.observation)}."
        ) from None
