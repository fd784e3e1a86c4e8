"""The loops that step players through environments."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import EnvBatch, Turn
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.single_agent import SingleAgentBatch, StepResult
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.players import Move, Player, turn_in
from tenon.settings.players import Name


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


class GamePlay:
    """Plays multi-agent games, batching each player's turns across all environments."""

    def __init__(self, envs: MultiAgentBatch) -> None:
        self._envs = envs
        self.states: dict[tuple[int, Name], Any] = {}
        """The state of each stateful player after its last move, by environment and agent."""

    def choose(
        self, players: Mapping[int, Mapping[Name, Player]], rng: np.random.Generator
    ) -> dict[int, list[Move]]:
        """Returns a move for each pending turn, in each environment that is a key of `players`."""
        games, moves = self._envs.games, dict[tuple[int, Name], Move]()
        by_player: dict[Player, list[tuple[int, Turn]]] = defaultdict(list)
        for copy, by_name in players.items():
            for turn in games[copy].turns:
                by_player[by_name[turn.name]].append((copy, turn))
        for player, own in by_player.items():
            keys, turns = [(copy, turn.name) for copy, turn in own], [turn for _, turn in own]
            states = [self.states.get(key) for key in keys]
            moves.update(zip(keys, player.take_turns(turns, states, rng), strict=True))
        self.states |= {key: move.state for key, move in moves.items() if move.state}
        return {copy: [moves[copy, turn.name] for turn in games[copy].turns] for copy in players}

    def step(self, moves: Mapping[int, Sequence[Move]]) -> dict[int, list[Any]]:
        return self._envs.step({copy: [x.action for x in own] for copy, own in moves.items()})

    @property
    def policy_states(self) -> dict[tuple[int, Name], PolicyState]:
        """The states that can be saved. A rule's state is the user's object, so it is left out."""
        return {key: x for key, x in self.states.items() if isinstance(x, PolicyState)}

    def reached(self, copy: int, name: Name, view: Any) -> Any:
        """Returns the view after an agent's last move, with its player's frames and memory."""
        state = self.states.get((copy, name))
        return state.reaching(view, np.zeros(1, bool)) if isinstance(state, PolicyState) else view


class Meters:
    """The sums and last values of the numbers in `info`, over one agent's episode."""

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self.finals: dict[str, float] = {}

    def add(self, extras: Any) -> None:
        if isinstance(extras, dict):
            self.finals |= extras
            for key, value in extras.items():
                self.totals[key] = self.totals.get(key, 0.0) + value


class EpisodeResults(NamedTuple):
    """The results of one episode in each of several environments."""

    returns: Mapping[Name, Sequence[float]]
    lengths: Mapping[Name, Sequence[int]]
    unfinished: Sequence[int]
    """The environments whose episodes were cut at the step limit."""
    meters: Mapping[Name, Sequence[Meters]]
    """The `info` sums. They are empty for an agent whose spec doesn't read all of `info`."""
    failed: Collection[int] = ()
    """The environments whose episodes ended in a failure. Their results must be ignored."""


def play_episodes(
    envs: EnvBatch,
    count: int,
    players: Mapping[Name, Player],
    rng: np.random.Generator,
    most_steps: int,
    watch: Callable[[], None],
) -> EpisodeResults:
    """Plays the episodes that have just begun in the first `count` environments.

    It calls `watch` before the first step and after every step.
    """
    watch()
    meters = {name: [Meters() for _ in range(count)] for name in envs.specs}
    if isinstance(envs, SingleAgentBatch):
        total, length, failed = np.zeros(envs.size), np.zeros(envs.size, int), set[int]()
        for active, step in episode_steps(envs, count, players[None], rng, most_steps):
            total += np.where(active, step.result.reward, 0)
            length += active
            failed.update(step.result.failed)
            for slot in np.flatnonzero(active).tolist() if step.result.extras else ():
                meters[None][slot].add(step.result.extras[slot])
            watch()
        unfinished = np.flatnonzero(active & ~step.result.ended).tolist()
        outcomes: tuple[Any, Any] = {None: total[:count].tolist()}, {None: length[:count].tolist()}
        return EpisodeResults(*outcomes, unfinished, meters, failed)

    assert isinstance(envs, MultiAgentBatch)
    play, running = GamePlay(envs), list(range(count))
    lives: list[list[Any]] = [[] for _ in running]
    for _ in range(most_steps):
        for copy, endings in play.step(play.choose(dict.fromkeys(running, players), rng)).items():
            lives[copy] += [ending.life for ending in endings]
            for ending in endings:
                meters[ending.life.name][copy].add(ending.extras)
            for turn in envs.games[copy].turns:
                meters[turn.name][copy].add(turn.extras)
        watch()
        if not (running := [copy for copy in running if envs.games[copy].turns]):
            break
    returns = {name: [0.0] * count for name in envs.specs}
    lengths = {name: [0] * count for name in envs.specs}
    for copy, ended in enumerate(lives):
        for life in (*ended, *envs.games[copy].lives):
            returns[life.name][copy] += life.total
            lengths[life.name][copy] += life.moves
    failed = {copy for copy in range(count) if envs.games[copy].has_failed}
    return EpisodeResults(returns, lengths, running, meters, failed)
