"""The loops that step a player through single-agent environments."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import Turn
from tenon.envs.single_agent import SingleAgentBatch, StepResult
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.players import Player
from tenon.rollout.rules import turn_in


class Step(NamedTuple):
    """One step of all slots of a single-agent environment."""

    view: View
    seen: PolicyState
    rows: np.ndarray
    """The rows that the player's `Behaviour` returned."""
    after: PolicyState
    result: StepResult


def steps(
    envs: SingleAgentBatch,
    player: Player,
    state: PolicyState,
    starting: np.ndarray,
    rng: np.random.Generator,
    active: list[bool] | None = None,
) -> Iterator[Step]:
    """Yields steps forever. Between steps, the caller resets episodes or changes `active`."""
    width = envs.interface.actions.width
    rule_states: list[Any] = [None] * envs.size
    while True:
        view, seen = envs.view, state
        if player.is_a_rule:
            rows, result = _step_by_rule(envs, player, rule_states, starting, rng, active)
        else:
            seen, rows, state = player.step(state, view, starting, rng)
            player.vet(view, actions := rows[:, :width], active)
            result = envs.step(actions, active)
            if player.baseline is not None:
                skipped = np.logical_or(result.terminated, np.logical_not(result.valid))
                state = player.foreseeing(state, result.view, skipped)
        yield Step(view, seen, rows, state, result)
        if player.is_a_rule or not state.is_empty:
            starting = result.ended | np.logical_not(result.valid)


def _step_by_rule(
    envs: SingleAgentBatch,
    player: Player,
    states: list[Any],
    starting: np.ndarray,
    rng: np.random.Generator,
    active: list[bool] | None,
) -> tuple[np.ndarray, StepResult]:
    reader, members = envs.interface.given_actions, {}
    rows = np.zeros((envs.size, envs.interface.actions.width), np.float32)
    for slot in range(envs.size):
        if not envs.raw:
            turn = turn_in(envs.view, slot, envs.interface.observations)
        elif active is None or active[slot]:
            turn = Turn(None, envs.view.rows(slice(slot, slot + 1)), *envs.raw[slot])
        else:
            continue
        (move,) = player.take_turns([turn._replace(is_first=starting[slot])], [states[slot]], rng)
        members[slot], states[slot] = move.action, move.state
    rows[list(members)] = reader.rows(np.array([reader.flatten(x) for x in members.values()]))
    # Pass the rule's own actions if possible. Rounding in rows could turn "off" into a small value.
    return rows, envs.step_members(members) if envs.raw else envs.step(rows, active)


def episode_steps(
    envs: SingleAgentBatch, count: int, player: Player, rng: np.random.Generator, most_steps: int
) -> Iterator[tuple[np.ndarray, Step]]:
    """Plays the new episodes in the first `count` slots. Yields the active slots and each step."""
    active = [slot < count for slot in range(envs.size)]
    state, starting = PolicyState.joined([player.blank] * envs.size), np.ones(envs.size, bool)
    for step in islice(steps(envs, player, state, starting, rng, active), most_steps):
        for slot in step.result.failed:
            active[slot] = False
        yield np.array(active), step
        active[:] = (active & ~step.result.ended).tolist()
        if not any(active):
            break
