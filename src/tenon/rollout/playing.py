"""Having players act in environments, step after step."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import View
from tenon.envs.batch import EnvBatch, Turn
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.single_agent import SingleAgentBatch, StepResult
from tenon.rollout.players import Move, Player
from tenon.settings.players import Name


class Step(NamedTuple):
    """One step of all slots of a single-agent environment."""

    view: View
    seen: PolicyState
    rows: np.ndarray
    """The behaviour's."""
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
    """Without end. Between two steps, the caller renews episodes, or changes what is `active`."""
    decide, width = partial(player.decide, rng=rng), envs.interface.actions.width
    while True:
        view, seen = envs.view, state
        if envs.raw:
            rows, result = _step_with_raw_values(envs, player, rng, active)
        else:
            seen, rows, state = state.step(decide, view, starting)
            result = envs.step(rows[:, :width], active)
        yield Step(view, seen, rows, state, result)
        if not state.is_empty:
            starting = result.ended | np.logical_not(result.valid)


def _step_with_raw_values(
    envs: SingleAgentBatch, player: Player, rng: np.random.Generator, active: list[bool] | None
) -> tuple[np.ndarray, StepResult]:
    """Not by way of rows, whose rounding could turn a rule's "off" into a small value."""
    slots = [slot for slot in range(envs.size) if active is None or active[slot]]
    turns = [Turn(None, envs.view.rows(slice(x, x + 1)), *envs.raw[x]) for x in slots]
    members = [move.action for move in player.take_turns(turns, [None] * len(turns), rng)]
    reader = envs.interface.given_actions
    rows = np.zeros((envs.size, envs.interface.actions.width), np.float32)
    rows[slots] = reader.rows(np.array([reader.flatten(each) for each in members]))
    return rows, envs.step_members(dict(zip(slots, members, strict=True)))


def episode_steps(
    envs: SingleAgentBatch, count: int, player: Player, rng: np.random.Generator, most_steps: int
) -> Iterator[tuple[np.ndarray, Step]]:
    """Plays the episodes that have just begun in the first `count` slots, and says whose go on."""
    active = [slot < count for slot in range(envs.size)]
    state, starting = PolicyState.joined([player.blank] * envs.size), np.ones(envs.size, bool)
    for step in islice(steps(envs, player, state, starting, rng, active), most_steps):
        yield np.array(active), step
        active[:] = (active & ~step.result.ended).tolist()
        if not any(active):
            break


class GamePlay:
    """In a multi-agent environment, each player decides for its turns in all copies at once."""

    def __init__(self, envs: MultiAgentBatch) -> None:
        self._envs = envs
        self.states: dict[tuple[int, Name], PolicyState] = {}
        """By copy and agent, since its last move. Players that carry nothing have no entry."""

    def choose(
        self, players: Mapping[int, Mapping[Name, Player]], rng: np.random.Generator
    ) -> dict[int, list[Move]]:
        """A move for each turn, in each copy that `players` has."""
        games, moves = self._envs.games, dict[tuple[int, Name], Move]()
        by_player: dict[Player, list[tuple[int, Turn]]] = defaultdict(list)
        for copy, by_name in players.items():
            for turn in games[copy].turns:
                by_player[by_name[turn.name]].append((copy, turn))
        for player, own in by_player.items():
            keys, turns = [(copy, turn.name) for copy, turn in own], [turn for _, turn in own]
            states = [None if x.is_first else self.states.get((copy, x.name)) for copy, x in own]
            moves.update(zip(keys, player.take_turns(turns, states, rng), strict=True))
        self.states |= {key: move.state for key, move in moves.items() if move.state}
        return {copy: [moves[copy, turn.name] for turn in games[copy].turns] for copy in players}

    def step(self, moves: Mapping[int, Sequence[Move]]) -> dict[int, list[Any]]:
        return self._envs.step({copy: [x.action for x in own] for copy, own in moves.items()})

    def reached(self, copy: int, name: Name, view: Any) -> Any:
        """Where an agent's last move has led, as its player would be shown it."""
        state = self.states.get((copy, name))
        return view if state is None else state.reaching(view, np.zeros(1, bool))


class EpisodeResults(NamedTuple):
    """One episode in each of several copies."""

    returns: Mapping[Name, Sequence[float]]
    lengths: Mapping[Name, Sequence[int]]
    unfinished: int


def play_episodes(
    envs: EnvBatch,
    count: int,
    players: Mapping[Name, Player],
    rng: np.random.Generator,
    most_steps: int,
    watch: Callable[[], None],
) -> EpisodeResults:
    """Those that have just begun in the first `count` copies. Calls `watch` around every step."""
    watch()
    if isinstance(envs, SingleAgentBatch):
        total, length = np.zeros(envs.size), np.zeros(envs.size, int)
        for active, step in episode_steps(envs, count, players[None], rng, most_steps):
            total += np.where(active, step.result.reward, 0)
            length += active
            watch()
        unfinished = int((active & ~step.result.ended).sum())
        return EpisodeResults(
            {None: total[:count].tolist()}, {None: length[:count].tolist()}, unfinished
        )

    assert isinstance(envs, MultiAgentBatch)
    play, running = GamePlay(envs), list(range(count))
    lives: list[list[Any]] = [[] for _ in running]
    for _ in range(most_steps):
        for copy, endings in play.step(play.choose(dict.fromkeys(running, players), rng)).items():
            lives[copy] += [ending.life for ending in endings]
        watch()
        if not (running := [copy for copy in running if envs.games[copy].turns]):
            break
    returns = {name: [0.0] * count for name in envs.specs}
    lengths = {name: [0] * count for name in envs.specs}
    for copy, ended in enumerate(lives):
        for life in (*ended, *envs.games[copy].lives):
            returns[life.name][copy] += life.total
            lengths[life.name][copy] += life.moves
    return EpisodeResults(returns, lengths, len(running))
