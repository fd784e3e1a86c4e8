"""Steps a batch of parallel multi-agent environments."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tenon.envs.batch import AgentSpec, PooledBatch, generator_states
from tenon.envs.games.adapter import Ending
from tenon.envs.games.shard import GameState, Reply
from tenon.envs.workers.pool import WorkerPool
from tenon.replay.trajectory import View
from tenon.settings.players import Name


class MultiAgentBatch(PooledBatch[Reply]):
    def __init__(self, pool: WorkerPool[Reply], size: int, specs: Mapping[Name, AgentSpec]) -> None:
        super().__init__(size, specs)
        self._pool = pool
        self.games: dict[int, GameState] = {}

    def reset(self, seeds: Sequence[int]) -> None:
        self.begin(dict(enumerate(seeds)))

    def begin(self, seeds: Mapping[int, int]) -> None:
        self._take(seeds, *self._reset_copies(seeds))

    def step(self, actions: Mapping[int, Sequence[Any]]) -> dict[int, list[Ending]]:
        """Steps the given environments, each with one action per turn, and returns the endings."""
        self._take(actions, *self._step_copies(actions))
        for game in (self.games[copy] for copy in actions if self.info_watch.awaited):
            ended = [(ending.life.name, ending.extras, True) for ending in game.endings]
            self.info_watch.see([*ended, *((x.name, x.extras, False) for x in game.turns)])
        return {copy: self.games[copy].endings for copy in actions}

    def seen(self, copy: int = 0) -> dict[Name, View]:
        return {turn.name: turn.view for turn in self.games[copy].turns}

    def _take(self, asked: Collection[int], reply: Reply, failed: Collection[int]) -> None:
        self.games |= {copy: reply.games[copy] for copy in asked if copy not in failed}
        for copy in failed:
            self.games[copy] = GameState([], self.games[copy].lives, [], has_failed=True)
        self.mask_origins |= reply.mask_origins

    def _fingerprint(self) -> object:
        envs = self._pool.exposed_envs
        shown = ("agents", "agent_selection", "terminations", "truncations")
        standing = [repr(getattr(env, name, None)) for env in envs for name in shown]
        return standing, generator_states(getattr(env, "unwrapped", env) for env in envs)
