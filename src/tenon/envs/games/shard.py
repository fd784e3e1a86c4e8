"""The copies of a game that one process holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tenon.envs.batch import Role
from tenon.envs.games.adapter import Ending, Life, Table
from tenon.envs.games.aec import TurnBased
from tenon.envs.games.parallel import Simultaneous
from tenon.envs.games.reader import Viewer
from tenon.envs.workers.shard import Share, fault_of
from tenon.rollout.action_log import fingerprint
from tenon.rollout.players import Turn
from tenon.settings.players import Name
from tenon.spaces.masks import MaskOrigin


class Standing(NamedTuple):
    """How one copy stands."""

    turns: list[Turn]
    """Who must move now. It is empty once the episode is over."""
    lives: list[Life]
    endings: list[Ending]
    """Those that the last move led to."""


class Reply(NamedTuple):
    standings: dict[int, Standing]
    mask_origins: dict[Name, MaskOrigin | None]


class Tables(Share[Reply]):
    def __init__(self, envs: Sequence[Any], copies: range, roles: Mapping[Name, Role]) -> None:
        super().__init__(envs, copies)
        self._origins = {name: role.trained_with for name, role in roles.items()}
        viewer = Viewer(roles, self._origins)
        self._tables: dict[int, Table] = {
            copy: (TurnBased if hasattr(env, "agent_iter") else Simultaneous)(env, viewer)
            for copy, env in self.envs.items()
        }

    def reset(self, seeds: Mapping[int, int]) -> Reply:
        try:
            for copy, seed in seeds.items():
                self._tables[copy].reset(seed)
        except Exception as error:
            raise fault_of(copy, error) from error
        return self._reply((copy, []) for copy in seeds)

    def step(self, actions: Mapping[int, Sequence[Any]]) -> Reply:
        """All copies move before any is read, which keeps each pass's code in the CPU's caches."""
        endings = []
        try:
            for copy, own in actions.items():
                self._tables[copy].move(own)
            for copy in actions:
                endings.append((copy, self._tables[copy].settle()))
        except Exception as error:
            raise fault_of(copy, error) from error
        return self._reply(endings)

    @staticmethod
    def merged(replies: Sequence[Reply]) -> Reply:
        standings = {copy: own for reply in replies for copy, own in reply.standings.items()}
        found = {name: x for reply in replies for name, x in reply.mask_origins.items() if x}
        return Reply(standings, replies[0].mask_origins | found)

    @staticmethod
    def digest(reply: Reply) -> object:
        return {
            copy: (
                [(turn.name, turn.reward, fingerprint(turn.view, 1).item()) for turn in turns],
                [(life.name, life.total, terminated) for life, _, terminated in endings],
            )
            for copy, (turns, _, endings) in reply.standings.items()
        }

    def _reply(self, endings: Iterable[tuple[int, list[Ending]]]) -> Reply:
        tables = self._tables
        standings = {
            copy: Standing(tables[copy].turns, list(tables[copy].lives.values()), own)
            for copy, own in endings
        }
        return Reply(standings, self._origins)
