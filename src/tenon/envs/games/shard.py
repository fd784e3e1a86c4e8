"""Steps the instances of a game that one process holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tenon.envs.batch import AgentSpec, Turn
from tenon.envs.fingerprints import fingerprint
from tenon.envs.games.adapter import AgentEpisode, Ending, PettingZooAdapter
from tenon.envs.games.aec import AECAdapter
from tenon.envs.games.declarations import is_aec
from tenon.envs.games.parallel import ParallelAdapter
from tenon.envs.games.reader import ObservationReader
from tenon.envs.workers.shard import Remake, Shard
from tenon.settings.players import Name
from tenon.spaces.masks import MaskOrigin


class GameState(NamedTuple):
    """The current status of one instance of a game."""

    turns: list[Turn]
    """The turns of the agents that must act now. It is empty once the episode is over."""
    lives: list[AgentEpisode]
    endings: list[Ending]
    """The agents' episodes that the last move ended."""
    has_failed: bool = False


class Reply(NamedTuple):
    games: dict[int, GameState]
    mask_origins: dict[Name, MaskOrigin | None]


class GameShard(Shard[Reply]):
    def __init__(
        self,
        envs: Sequence[Any],
        copies: range,
        specs: Mapping[Name, AgentSpec],
        remake: Remake | None,
    ) -> None:
        super().__init__(envs, copies, remake)
        self._origins = {name: spec.trained_with for name, spec in specs.items()}
        self._reader = ObservationReader(specs, self._origins)
        self._adapters: dict[int, PettingZooAdapter] = {}

    def reset(self, seeds: Mapping[int, int]) -> Reply:
        for copy, seed in seeds.items():
            try:
                env = self._working(copy)
                if copy not in self._adapters or self._adapters[copy].env is not env:
                    kind = AECAdapter if is_aec(env) else ParallelAdapter
                    self._adapters[copy] = kind(env, self._reader)
                self._adapters[copy].reset(seed)
            except Exception as error:
                self._fail(copy, error)
        return self._reply((copy, []) for copy in seeds if copy not in self._broken)

    def step(self, actions: Mapping[int, Sequence[Any]]) -> Reply:
        """Steps all games and then reads them all, which keeps each loop in the CPU's caches."""
        endings = []
        for copy, own in actions.items():
            try:
                self._adapters[copy].move(own)
            except Exception as error:
                self._fail(copy, error)
        for copy in actions:
            try:
                if copy not in self._broken:
                    endings.append((copy, self._adapters[copy].settle()))
            except Exception as error:
                self._fail(copy, error)
        return self._reply(endings)

    @staticmethod
    def merged(replies: Sequence[Reply]) -> Reply:
        games = {copy: own for reply in replies for copy, own in reply.games.items()}
        found = {name: x for reply in replies for name, x in reply.mask_origins.items() if x}
        return Reply(games, replies[0].mask_origins | found)

    @staticmethod
    def digest(reply: Reply) -> object:
        return {
            copy: (
                [(turn.name, turn.reward, fingerprint(turn.view, 1).item()) for turn in turns],
                [(life.name, life.total, terminated) for life, _, terminated, _ in endings],
            )
            for copy, (turns, _, endings, _) in reply.games.items()
        }

    def _reply(self, endings: Iterable[tuple[int, list[Ending]]]) -> Reply:
        adapters = self._adapters
        games = {
            copy: GameState(adapters[copy].turns, list(adapters[copy].lives.values()), own)
            for copy, own in endings
        }
        return Reply(games, self._origins)
