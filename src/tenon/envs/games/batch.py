"""Copies of a game, in which each player decides for all its turns at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import View
from tenon.envs.batch import AgentSpec, EpisodeResults, PooledBatch, generator_states
from tenon.envs.games.adapter import Ending
from tenon.envs.games.shard import GameState, Reply
from tenon.envs.workers.pool import WorkerPool
from tenon.rollout.players import Player, Turn, recalling
from tenon.settings.players import Name


class Move(NamedTuple):
    action: Any
    decision: Any
    """The behaviour's row, if the player has one."""
    view: Any = None
    """What the player was shown."""


class MultiAgentBatch(PooledBatch[Reply]):
    def __init__(self, pool: WorkerPool[Reply], size: int, specs: Mapping[Name, AgentSpec]) -> None:
        super().__init__(size, specs)
        self._pool = pool
        self.games: dict[int, GameState] = {}
        self.carried: dict[tuple[int, Name], PolicyState] = {}
        """By copy and agent, since its last move. Players that carry nothing have no entry."""

    def reset(self, seeds: Sequence[int]) -> None:
        self.begin(dict(enumerate(seeds)))

    def begin(self, seeds: Mapping[int, int]) -> None:
        self._take(self._call("reset", seeds))

    def choose(
        self, players: Mapping[int, Mapping[Name, Player]], rng: np.random.Generator
    ) -> dict[int, list[Move]]:
        """A move for each turn, in each copy that `players` has. It begins a step."""
        self._steps += 1
        places: dict[Player, list[tuple[int, int]]] = defaultdict(list)
        moves: dict[int, list[Any]] = {}
        for copy, by_name in players.items():
            turns = self.games[copy].turns
            moves[copy] = [None] * len(turns)
            for index, turn in enumerate(turns):
                places[by_name[turn.name]].append((copy, index))
        for player, own in places.items():
            turns = [self.games[copy].turns[index] for copy, index in own]
            if player.blank.is_empty:
                made = list(map(Move, *player(turns, rng), (turn.view for turn in turns)))
            else:
                made = self._recalling(player, [copy for copy, _ in own], turns, rng)
            for (copy, index), move in zip(own, made, strict=True):
                moves[copy][index] = move
        return moves

    def seen(self) -> dict[Name, View]:
        return {turn.name: turn.view for turn in self.games[0].turns}

    def reached(self, copy: int, name: Name, view: Any) -> Any:
        """Where an agent's last move has led, as its player would be shown it."""
        if (carried := self.carried.get((copy, name))) is None:
            return view
        return carried.seeing(view, np.zeros(1, bool)).shown(view)

    def _recalling(
        self, player: Player, copies: list[int], turns: list[Turn], rng: np.random.Generator
    ) -> list[Move]:
        keys = [(copy, turn.name) for copy, turn in zip(copies, turns, strict=True)]
        earlier = [
            None if x.is_first else self.carried[key] for key, x in zip(keys, turns, strict=True)
        ]
        actions, rows, views, later = recalling(player, turns, earlier, rng)
        self.carried.update(zip(keys, later, strict=True))
        return list(map(Move, actions, rows, views))

    def step(self, moves: Mapping[int, Sequence[Move]]) -> dict[int, list[Ending]]:
        actions = {copy: [move.action for move in own] for copy, own in moves.items()}
        self._take(self._call("step", actions))
        return {copy: self.games[copy].endings for copy in moves}

    def play_out(
        self, count: int, players: Mapping[Name, Player], rng: np.random.Generator, most_steps: int
    ) -> EpisodeResults:
        lives: list[list[Any]] = [[] for _ in range(count)]
        active = list(range(count))
        self.watcher()
        for _ in range(most_steps):
            moves = self.choose(dict.fromkeys(active, players), rng)
            for copy, endings in self.step(moves).items():
                lives[copy] += [ending.life for ending in endings]
            self.watcher()
            if not (active := [copy for copy in active if self.games[copy].turns]):
                break
        returns = {name: [0.0] * count for name in self.specs}
        lengths = {name: [0] * count for name in self.specs}
        for copy, ended in enumerate(lives):
            for life in (*ended, *self.games[copy].lives):
                returns[life.name][copy] += life.total
                lengths[life.name][copy] += life.moves
        return EpisodeResults(returns, lengths, len(active))

    def _take(self, reply: Reply) -> None:
        self.games |= reply.games
        self.mask_origins |= reply.mask_origins

    def _fingerprint(self) -> object:
        envs = self._pool.exposed_envs
        shown = ("agents", "agent_selection", "terminations", "truncations")
        standing = [repr(getattr(env, name, None)) for env in envs for name in shown]
        return standing, generator_states(getattr(env, "unwrapped", env) for env in envs)
