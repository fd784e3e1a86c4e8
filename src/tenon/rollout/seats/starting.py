"""Beginning a learner with another agent's policy."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tenon.data.dataset import Dataset
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.errors import TenonError, warn
from tenon.learners.offline import cloned
from tenon.networks.linear_prior import ActorWithPrior, folded, with_spread
from tenon.networks.policy import Policy
from tenon.networks.transfer import respaced, transferred
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.seats.caution import defaults_for_the_log, have_the_same_form
from tenon.rollout.seats.learning import LearningSeat
from tenon.rollout.seats.seat import FrozenSeat, PolicySeat
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.settings import PolicySettings, Settings, core
from tenon.settings.budget import Budget
from tenon.settings.declaring import by_name, given_names, with_other_defaults
from tenon.settings.off_policy import USUAL_NOISE
from tenon.settings.players import SELF_PLAY_DEFAULTS, listed
from tenon.spaces import tree
from tenon.spaces.interface import Interface, SpacePair
from tenon.spaces.leaves import Image
from tenon.spaces.matching import changes, column_changes
from tenon.spaces.sizing import EDGES_FOR_A_NODE
from tenon.spaces.table_record import TableRecord

_NETWORK = (
    *("network", "picture_layout", "hidden", "activation"),
    *("normalize_observations", "robust_normalization", "subtract_background"),
)
_INPUTS = (
    *("frame_stack", "encoder", "torso", "memory", "memory_size"),
    *("max_elements", "max_edges", "max_text_bytes", "pooling", "ordered", "message_rounds"),
    "ordinal",
)
_Q_NETWORK = ("bins", "unbounded_range", "dueling", "layer_norm", "weight_norm", "value_atoms")
_NEEDED_ACROSS_SPACES = (
    *("frame_stack", "memory", "memory_size"),
    *("normalize_observations", "robust_normalization"),
)

_RECORDED_STEPS = 16_384


def settings_to_start(
    given: Settings,
    source: PolicySeat | None,
    spaces: SpacePair,
    stacks_frames: bool,
    in_self_play: bool = False,
    has_a_simulator: bool = True,
    budget: Budget | None = None,
    table: TableRecord | None = None,
) -> Settings:
    """With the defaults that suit the environment, and before those the policy to start from."""
    if source is not None:
        given = with_other_defaults(given, _that_apply(_inputs_of(source, given), source, spaces))
    algorithm = core(given)
    suited: dict[str, Any] = {"stacked_frames": stacks_frames or bool(algorithm.frame_stack)}
    interface = Interface(*spaces, algorithm, budget=budget, table=table)
    # A bonus for entropy that suits choices would widen a Gaussian without end.
    if in_self_play and not interface.actions.continuous_count:
        suited |= SELF_PLAY_DEFAULTS.get(given.name, {})
    if interface.has_screen:
        suited |= algorithm.defaults_for_screens
        suited["subtract_background"] = algorithm.normalize_observations
        # Tenon's own encoder ends in a wide layer, which the user's may not.
        if algorithm.encoder:
            del suited["hidden"]
    if algorithm.torso:
        suited |= algorithm.defaults_with_a_torso
    suited |= _that_apply(_defaults_after(source, given), source, spaces)
    if getattr(algorithm, "data", None) is not None:
        suited |= {} if source is None else algorithm.defaults_after_start_with_data
        suited = suited if has_a_simulator else {**algorithm.defaults_offline, **suited}
    return with_other_defaults(given, suited | defaults_for_the_log(given, interface, source))


def _that_apply(
    defaults: dict[str, Any], source: PolicySeat | None, spaces: SpacePair
) -> dict[str, Any]:
    """Without what the source's own spaces decided, where the new ones would decide otherwise."""
    if source is None or source.interface.spaces.is_same(spaces):
        return defaults
    plain = PolicySettings(ordinal=bool(core(source.settings).ordinal))
    old, new = (_by_the_spaces(Interface(*x, plain)) for x in (source.interface.spaces, spaces))
    kept = {name: x for name, x in defaults.items() if old.get(name) == new.get(name)}
    if "critic_only" in kept:
        keys = set(map(str, tree.children(spaces.observation) or ()))
        kept["critic_only"] = tuple(key for key in kept["critic_only"] if key in keys)
    return kept


def _by_the_spaces(interface: Interface) -> dict[str, Any]:
    actions, resolved = interface.actions, vars(interface.resolve(PolicySettings()))
    images = [leaf.name for leaf in interface.leaves if isinstance(leaf, Image)]
    return {
        **{name: resolved[name] is None for name in _INPUTS},
        **dict.fromkeys(("network", "picture_layout", "subtract_background"), images),
        "ordered": resolved["pooling"],
        "distribution": (actions.has_bounded, actions.has_continuous),
        "bins": actions.has_continuous,
        "unbounded_range": actions.has_unbounded,
    }


def _inputs_of(source: PolicySeat, given: Settings) -> dict[str, Any]:
    """What the source's choices depend on, whichever algorithm is to go on from them."""
    theirs = core(source.settings)
    inputs = {name: getattr(theirs, name) for name in _INPUTS} | {"critic_only": theirs.hidden_keys}
    inputs = {name: x for name, x in inputs.items() if name not in given_names(given)}
    if not inputs.get("memory", core(given).memory):
        inputs.pop("memory_size", None)
    elements = core(given).max_elements
    if inputs.get("max_edges") and isinstance(elements, int):
        inputs["max_edges"] = max(inputs["max_edges"], EDGES_FOR_A_NODE * elements)
    return inputs


def _defaults_after(source: PolicySeat | None, given: Settings) -> dict[str, Any]:
    """What was left at its default follows the source's network, so that its weights fit."""
    if source is None:
        values = by_name(given)
        if values.get("handover_steps") not in ("auto", None) and values.get("data") is None:
            raise TenonError("handover_steps can't apply without start_from or data. Leave it out.")
        return {"handover_steps": None}
    theirs = by_name(source.settings)
    defaults: dict[str, Any] = dict(core(given).defaults_after_start)
    if core(source.settings).acts_on_values:
        if core(given).acts_on_values:
            defaults |= {name: theirs[name] for name in _NETWORK + _Q_NETWORK}
    else:
        defaults |= {name: theirs[name] for name in (*_NETWORK, "distribution")}
        torso = source.policy.actor.torso
        switch = "layer_norm" if core(given).acts_on_values else "actor_layer_norm"
        defaults |= {switch: torso.layer_norm, "weight_norm": torso.weight_norm}
    if not core(given).normalize_observations:
        defaults.pop("subtract_background", None)
    if not by_name(given).get("normalize_rewards"):
        defaults.pop("value_atoms", None)
    if core(given).acts_on_values and not by_name(given)["layer_norm"]:
        defaults.pop("weight_norm", None)
    return defaults


def start(
    seat: LearningSeat,
    source: PolicySeat,
    environment: Environment,
    copies: int,
    rng: np.random.Generator,
) -> None:
    shown = tree.children(seat.interface.actor_inputs.space.declared) or ()
    if seen := {*core(source.settings).hidden_keys}.intersection(map(str, shown)):
        warn(
            f"start_from showed {listed(sorted(seen))} only to its critic, and this {seat}'s "
            "policy will need that to act. To keep it hidden, use one that has critic_only."
        )
    if source.interface.budget and not seat.interface.budget:
        warn("start_from kept to a budget, and this agent has none. To keep it, pass it again.")
    seat.interface.take_columns_of(source.interface)
    limits = source.learner.limits if isinstance(source, LearningSeat) else None
    source = _without_its_prior(source, seat)
    if not have_the_same_form(source.interface, seat.interface):
        source = _respaced(source, seat)
    policy = transferred(source.policy, seat.policy)
    if isinstance(seat.policy.actor, ActorWithPrior) and policy is None:
        raise TenonError(
            "The network of start_from doesn't fit one with a linear_prior. Leave the network's "
            "settings out, or pass linear_prior=False."
        )
    if policy is not None:
        policy = _as_narrow_as_the_log(policy, source, seat)
    else:
        unfit = f"The weights of start_from don't fit this {seat}'s network"
        can_be_played = seat.place.agents == [None] and environment.has_a_simulator
        if not can_be_played or _padding(source.interface) != _padding(seat.interface):
            raise TenonError(
                f"{unfit}. Use the same algorithm, and leave its network's settings out."
            )
        warn(f"{unfit}, so it is played for {_RECORDED_STEPS:,} steps and cloned.")
        dataset = _recorded(seat, source, environment, copies, rng)
        policy = transferred(
            cloned(seat.policy, dataset, core(seat.settings).span, rng), seat.policy
        )
    assert policy is not None
    seat.learner.begin_with(policy, seat.scheduled(0))
    if limits and seat.learner.limits:
        seat.learner.limits.take_over_from(limits)


def _without_its_prior(source: PolicySeat, seat: LearningSeat) -> PolicySeat:
    """Folds a linear prior into the source's network, unless the seat is to keep it."""
    if not isinstance(source.policy.actor, ActorWithPrior):
        return source
    if isinstance(seat.policy.actor, ActorWithPrior):
        return source
    policy = folded(source.policy)
    return FrozenSeat(seat.place, source.interface, source.settings, policy, "start_from")


def _as_narrow_as_the_log(policy: Policy, source: PolicySeat, seat: LearningSeat) -> Policy:
    """Gives a transferred policy its source's prior, or else the spread that `leeway` allows."""
    actor, old = policy.actor, source.policy.actor
    if isinstance(old, ActorWithPrior):
        actor = ActorWithPrior(actor.encoder, actor.torso, actor.head, old.prior)
    elif leeway := by_name(seat.settings).get("leeway"):
        actor = with_spread(actor, USUAL_NOISE * leeway)
    return replace(policy, actor=actor)


def _respaced(source: PolicySeat, seat: LearningSeat) -> PolicySeat:
    """The source, as it would be if it had been made for the seat's spaces."""
    theirs, ours, old, new = (
        core(source.settings),
        core(seat.settings),
        source.interface,
        seat.interface,
    )
    for name in _NEEDED_ACROSS_SPACES:
        if getattr(theirs, name) != getattr(ours, name):
            raise TenonError(
                f"start_from has other spaces or another budget, and {name}="
                f"{getattr(theirs, name)}. To carry it over, leave {name} out."
            )
    seat.carried = [
        *changes(old.spaces.observation, new.spaces.observation, "observation"),
        *changes(old.spaces.action, new.spaces.action, "action"),
        *column_changes(old, new),
    ]
    if new.budget and (old.budget != new.budget or old.actions.width != new.actions.width):
        seat.carried.append("the budget is shared out anew, so the first actions may shift")
    family = getattr(theirs if old.actions.has_bounded else ours, "distribution", None)
    policy = respaced(source.policy, old, seat.policy, new, family)
    return FrozenSeat(seat.place, new, source.settings, policy, "start_from")


def _padding(interface: Interface) -> list[Any]:
    return [leaf.shape for leaf in interface.observations.leaves]


def _recorded(
    seat: LearningSeat,
    source: PolicySeat,
    environment: Environment,
    copies: int,
    rng: np.random.Generator,
) -> Dataset:
    collector = SingleAgentCollector(
        int(rng.integers(2**31)), [RolloutSpec([None], -(-_RECORDED_STEPS // copies))]
    )
    env_batch: Any = environment.open({None: AgentSpec(seat.interface)}, copies)
    collector.enter(env_batch, restore=False)
    played = collector.roll(lambda _: {None: source.player(deterministic=False)}, rng).played
    by_slot = jax.tree.map(lambda array: array.swapaxes(0, 1)[played.valid.T], played)
    return Dataset.of_episodes(by_slot.view, by_slot.action, by_slot.start, seat.interface)
