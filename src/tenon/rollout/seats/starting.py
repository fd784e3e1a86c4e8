"""Beginning a learner with another agent's policy."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tenon.algorithms import bc
from tenon.data.dataset import Dataset
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.errors import TenonError, warn
from tenon.networks.optimizer import new_optimizer
from tenon.networks.policy import Policy
from tenon.networks.transfer import transferred
from tenon.rollout.collector import RolloutSpec
from tenon.rollout.seats.learning import LearningSeat
from tenon.rollout.seats.seat import PolicySeat
from tenon.rollout.single_agent import SingleAgentCollector
from tenon.settings import DQN, Settings, core
from tenon.settings.algorithm import PolicySettings, SequenceSpec
from tenon.settings.declaring import by_name, given_names, with_other_defaults
from tenon.settings.players import listed
from tenon.spaces.actions import Choice
from tenon.spaces.interface import Interface, Spaces
from tenon.spaces.sizing import EDGES_FOR_A_NODE
from tenon.spaces.varying import Varying

_BUILD = (
    *("network", "picture_layout", "hidden", "activation"),
    *("normalize_observations", "subtract_background"),
)
_SENSES = (
    *("frame_stack", "encoder", "torso", "memory", "memory_size"),
    *("max_elements", "max_edges", "max_text_bytes", "pooling", "ordered", "message_rounds"),
)
_BUILD_OF_VALUES = ("bins", "unbounded_range", "dueling", "layer_norm")

_MOST_STEADY_ELEMENTS = 8

_RECORDED_STEPS = 16_384
_CLONING_ROUNDS = 64


def settings_to_start(
    given: Settings, source: PolicySeat | None, spaces: Spaces, stacks_frames: bool
) -> Settings:
    """With the defaults that suit the environment, and before those the policy to start from."""
    if source is not None:
        given = with_other_defaults(given, _senses_of(source, given))
    algorithm = core(given)
    suited: dict[str, Any] = {"stacked_frames": stacks_frames or bool(algorithm.frame_stack)}
    interface = Interface(*spaces, algorithm)
    if _is_fragile(algorithm, interface):
        suited |= algorithm.defaults_for_fragile_policies
    if interface.has_screen:
        suited |= algorithm.defaults_for_screens
        suited["subtract_background"] = algorithm.normalize_observations
        # Tenon's own encoder ends in a wide layer, which the user's may not.
        if algorithm.encoder:
            del suited["hidden"]
    if algorithm.torso:
        suited |= algorithm.defaults_with_a_torso
    return with_other_defaults(given, suited | _defaults_after(source, given))


def _is_fragile(algorithm: PolicySettings, interface: Interface) -> bool:
    # Once a deep policy is nearly certain, a few steps of Adam can undo all that it has learnt.
    is_deep = algorithm.memory or any(isinstance(leaf, Varying) for leaf in interface.leaves)
    # An update's KL is a sum over the elements, and each one's share grows as its spread narrows.
    continuous = sum(part.count for part in interface.actions.parts if not isinstance(part, Choice))
    return bool(is_deep) or continuous > _MOST_STEADY_ELEMENTS


def _senses_of(source: PolicySeat, given: Settings) -> dict[str, Any]:
    """What the source's choices depend on, whichever algorithm is to go on from them."""
    theirs = core(source.settings)
    senses = {name: getattr(theirs, name) for name in _SENSES} | {"critic_only": theirs.hidden_keys}
    senses = {name: x for name, x in senses.items() if name not in given_names(given)}
    if not senses.get("memory", core(given).memory):
        senses.pop("memory_size", None)
    elements = core(given).max_elements
    if senses.get("max_edges") and isinstance(elements, int):
        senses["max_edges"] = max(senses["max_edges"], EDGES_FOR_A_NODE * elements)
    return senses


def _defaults_after(source: PolicySeat | None, given: Settings) -> dict[str, Any]:
    """What was left at its default follows the source's network, so that its weights fit."""
    if source is None:
        if by_name(given).get("handover_steps") not in ("auto", None):
            raise TenonError("handover_steps can't apply without start_from. Leave it out.")
        return {"handover_steps": None}
    theirs = by_name(source.settings)
    defaults: dict[str, Any] = dict(core(given).defaults_after_start)
    if isinstance(core(source.settings), DQN):
        if isinstance(core(given), DQN):
            defaults |= {name: theirs[name] for name in _BUILD + _BUILD_OF_VALUES}
    else:
        defaults |= {name: theirs[name] for name in (*_BUILD, "distribution")}
        # SAC's layer_norm is its critics', and DQN's is its policy's.
        defaults |= {"layer_norm": False} if isinstance(core(given), DQN) else {}
    if not core(given).normalize_observations:
        defaults.pop("subtract_background", None)
    return defaults


def start(
    seat: LearningSeat,
    source: PolicySeat,
    environment: Environment,
    copies: int,
    rng: np.random.Generator,
) -> None:
    if seen := {*core(source.settings).hidden_keys} - {*core(seat.settings).hidden_keys}:
        warn(
            f"start_from showed {listed(sorted(seen))} only to its critic, and this {seat}'s "
            "policy will need that to act. To keep it hidden, use PPO, TRPO or SAC."
        )
    policy = transferred(source.policy, seat.policy)
    if policy is None:
        unfit = f"The weights of start_from don't fit this {seat}'s network"
        if seat.place.agents != [None] or _padding(source.interface) != _padding(seat.interface):
            raise TenonError(
                f"{unfit}. Use the same algorithm, and leave its network's settings out."
            )
        warn(f"{unfit}, so it is played for {_RECORDED_STEPS:,} steps and cloned.")
        examples, span = _recorded(seat, source, environment, copies, rng), core(seat.settings).span
        policy = _cloned(seat.policy, examples, span, rng)
    seat.learner.begin_with(policy)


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


def _cloned(
    blank: Policy, examples: Dataset, span: SequenceSpec, rng: np.random.Generator
) -> Policy:
    # No memory is stored with examples, so each sequence has to fill one.
    span = SequenceSpec(span.length, max(span.burn_in, span.length - 1))
    policy = bc.with_statistics_of(examples, blank)
    state = bc.State(policy.actor, new_optimizer(policy.actor))
    for rate in np.geomspace(3e-3, 1e-4, _CLONING_ROUNDS, dtype=np.float32):
        state, *_ = bc.fit(policy, state, examples.draw((64, 64), span, rng), rate, 10.0)
    cloned = transferred(replace(policy, actor=state.actor), blank)
    assert cloned is not None
    return cloned
