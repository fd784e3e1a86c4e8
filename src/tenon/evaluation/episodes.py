"""Plays one episode in each environment, and sums its rewards and its numbers in `info`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import EnvBatch
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.single_agent import SingleAgentBatch
from tenon.multi_agent.turns import GamePlay
from tenon.rollout.players import Player
from tenon.rollout.playing import episode_steps
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace


def counts_changes(actions: ActionSpace) -> bool:
    """Returns whether evaluations report `action_change`. A OneOf's elements come and go."""
    return actions.has_continuous and not actions.has_alternatives


class Meters:
    """The sums and last values of the numbers in `info`, over one agent's episode."""

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self.finals: dict[str, float] = {}
        self.rows: list[np.ndarray] = []
        """The action rows, if any element of them is continuous."""

    def action_changes(self, actions: ActionSpace) -> np.ndarray:
        """Returns how far the continuous elements moved at each step. The first step has 0."""
        values = actions.continuous(np.reshape(self.rows, (len(self.rows), actions.width)))
        return np.append(0, np.abs(np.diff(values, axis=0)).sum(-1))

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
        actions = envs.interface.actions
        for active, step in episode_steps(envs, count, players[None], rng, most_steps):
            total += np.where(active, step.result.reward, 0)
            length += active
            failed.update(step.result.failed)
            for slot in np.flatnonzero(active).tolist() if step.result.extras else ():
                meters[None][slot].add(step.result.extras[slot])
            for slot in np.flatnonzero(active).tolist() if counts_changes(actions) else ():
                meters[None][slot].rows.append(step.rows[slot, : actions.width])
            watch()
        unfinished = np.flatnonzero(active & ~step.result.ended).tolist()
        outcomes: tuple[Any, Any] = {None: total[:count].tolist()}, {None: length[:count].tolist()}
        return EpisodeResults(*outcomes, unfinished, meters, failed)

    assert isinstance(envs, MultiAgentBatch)
    play, running = GamePlay(envs), list(range(count))
    lives: list[list[Any]] = [[] for _ in running]
    for _ in range(most_steps):
        moves = play.choose(dict.fromkeys(running, players), rng)
        for copy, own in moves.items():
            for turn, move in zip(envs.games[copy].turns, own, strict=True):
                if counts_changes((interface := envs.specs[turn.name].interface).actions):
                    reader = interface.given_actions
                    flat = np.array([reader.flatten(move.action)])
                    meters[turn.name][copy].rows.append(reader.rows(flat)[0])
        for copy, endings in play.step(moves).items():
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
