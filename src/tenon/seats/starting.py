"""Initializes a learner from another agent's policy, for `start_from`."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.errors import TenonError, warn
from tenon.learners.offline import cloned
from tenon.policy.calm import authority_factors, rescaled, with_spread
from tenon.policy.items import carried_over
from tenon.policy.linear_prior import ActorWithPrior, folded
from tenon.policy.policy import Policy
from tenon.policy.transfer import respaced, transferred
from tenon.replay.dataset import Dataset
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.seats.imported import ImportedSeat, require_the_same_spaces
from tenon.seats.learning import LearningSeat
from tenon.seats.seat import FrozenSeat, PolicySeat
from tenon.settings import core
from tenon.settings.groups import ExplorationGroup, group
from tenon.settings.off_policy import USUAL_NOISE
from tenon.settings.players import listed
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.matching import changes, column_changes, have_the_same_form

_NEEDED_ACROSS_SPACES = (
    *("frame_stack", "memory", "memory_size"),
    *("normalize_observations", "robust_normalization", "clip_observations"),
)

_RECORDED_STEPS = 16_384


def start(
    seat: LearningSeat,
    source: PolicySeat,
    environment: Environment,
    copies: int,
    rng: np.random.Generator,
) -> None:
    if imported := source if isinstance(source, ImportedSeat) else None:
        require_the_same_spaces(imported, seat.interface)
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
    old, new = source.interface, seat.interface
    if old.items or new.items:
        policy = _with_its_items(source, seat)
    elif have_the_same_form(old, new):
        new.experience.restore(old.experience.snapshot(policy_only=False))
        policy = transferred(source.policy, seat.policy)
        if policy and (factors := authority_factors(old.control, new)) is not None:
            policy = replace(policy, actor=rescaled(policy.actor, factors))
    elif old.signals is None and new.signals is None:
        policy = transferred((source := _respaced(source, seat)).policy, seat.policy)
    elif old.spaces.is_same(new.spaces):
        # Its inputs differ, or its choices mean something else, so only its actions carry over.
        policy = None
    else:
        raise TenonError(
            "start_from has other spaces, and a policy can't move to those with max_change, "
            "baseline, setpoints or a total of action_change. Train a new agent."
        )
    if isinstance(seat.policy.actor, ActorWithPrior) and policy is None:
        raise TenonError(
            "The network of start_from doesn't fit one with a linear_prior. Leave the network's "
            "settings out, or pass linear_prior=False."
        )
    is_exact = policy is not None
    if policy is not None:
        policy = _as_narrow_as_the_log(policy, source, seat)
    else:
        unfit = f"The weights of start_from don't fit this {seat}'s network"
        can_be_played = seat.place.agents == [None] and environment.has_a_simulator
        if not (can_be_played or have_the_same_form(old, new)) and (old.signals or new.signals):
            raise TenonError(
                "start_from has another max_change, baseline, setpoints or total of action_change, "
                "so its inputs or outputs mean something else. Give both agents the same, or pass "
                "its act as baseline."
            )
        if not can_be_played or _padding(source.interface) != _padding(seat.interface):
            raise TenonError(
                f"{unfit}. Use the same algorithm, and leave its network's settings out."
            )
        warn(f"{unfit}, so it is played for {_RECORDED_STEPS:,} steps and cloned.")
        dataset = _recorded(seat, source, environment, copies, rng)
        clone = cloned(seat.policy, dataset, core(seat.settings).span, rng)
        policy = (
            carried_over(clone, new, seat.policy, new)
            if new.items
            else transferred(clone, seat.policy)
        )
    assert policy is not None
    seat.learner.begin_with(policy, seat.scheduled(0))
    if imported and is_exact:
        values = " and its values" * imported.hand_over_values(seat.learner)
        seat.carried = [f"Took the policy{values} of {imported.origin}."]
    if limits and seat.learner.limits:
        seat.learner.limits.take_over_from(limits)


def _with_its_items(source: PolicySeat, seat: LearningSeat) -> Policy | None:
    """Returns the source's policy for the seat's items, or None if it has to be cloned."""
    old, new = source.interface, seat.interface
    policy = carried_over(source.policy, old, seat.policy, new)
    if old.spaces.is_same(new.spaces):
        new.experience.restore(old.experience.snapshot(policy_only=False))
    elif policy is None:
        raise TenonError(
            "start_from can move to another number of items only if nothing else changes. Use the "
            "same algorithm and leave its network's settings out, name in items every key that has "
            "a row for each item, and keep the actions' bounds."
        )
    return policy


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
    elif leeway := group(ExplorationGroup, seat.settings).leeway:
        actor = with_spread(actor, USUAL_NOISE * leeway)
    return replace(policy, actor=actor)


def _respaced(source: PolicySeat, seat: LearningSeat) -> PolicySeat:
    """Returns the source with its policy adapted to the seat's spaces."""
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
        "The policy is carried over to other spaces. What is new begins without effect.",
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
