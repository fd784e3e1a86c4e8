"""Collecting in a game, where each learner's rollout fills at its own pace."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import Trajectory
from tenon.envs.games.adapter import Ending
from tenon.envs.games.batch import Move, MultiAgentBatch
from tenon.rollout.collector import Collector, RolloutSpec
from tenon.rollout.episodes import Episodes
from tenon.rollout.game_log import GameLog
from tenon.rollout.players import Player, PlayersBySeed
from tenon.rollout.transitions import TransitionBuilder
from tenon.settings.players import Name

# A collection ends even if no learner ever moves: after this many times what an even game needs.
_PATIENCE = 4


class MultiAgentCollector(Collector[MultiAgentBatch]):
    def __init__(
        self, first_seed: int, rollout_specs: Sequence[RolloutSpec], names: Sequence[Name]
    ) -> None:
        super().__init__(first_seed, rollout_specs)
        self._builders = [TransitionBuilder(order) for order in rollout_specs]
        self._builder_of = {
            name: builder
            for order, builder in zip(rollout_specs, self._builders, strict=True)
            for name in order.agents
        }
        self._episodes = {name: Episodes() for name in names}
        self._games_played = 0
        self._earned: dict[Name, float] = dict.fromkeys(names, 0.0)
        self._moves_settled: Counter[Name] = Counter()

    def collect(
        self, players_by_seed: PlayersBySeed, rng: np.random.Generator
    ) -> tuple[int, list[Trajectory | None]]:
        game, steps = self._env_batch, 0
        assert game is not None
        players = dict(enumerate(map(players_by_seed, self._seeds)))
        most_rounds = (
            _PATIENCE * len(game.specs) * max(order.length for order in self._rollout_specs)
        )
        try:
            while steps < most_rounds * game.size and not any(x.is_full for x in self._builders):
                steps += game.size
                moves = game.choose(players, rng)
                for copy, own in moves.items():
                    self._open(game, copy, own, players[copy])
                for copy, endings in game.step(moves).items():
                    self._close(game, copy, endings, players[copy])
                if seeds := {x: self._new_seed() for x in moves if not game.games[x].turns}:
                    game.begin(seeds)
                for copy, seed in seeds.items():
                    self._games_played += 1
                    self._seeds[copy], self._sheets[copy] = seed, GameLog(game, copy)
                    players[copy] = players_by_seed(seed)
        except BaseException:
            # Some copies have made this step and some haven't.
            self.abandon()
            raise
        widths = [
            game.specs[order.agents[0]].interface.actions.width for order in self._rollout_specs
        ]
        return steps, [
            builder.take(game.size, width) if builder.is_full else None
            for builder, width in zip(self._builders, widths, strict=True)
        ]

    def _open(
        self, game: MultiAgentBatch, copy: int, moves: list[Move], players: Mapping[Name, Player]
    ) -> None:
        self._sheets[copy].record(moves)
        for turn, move in zip(game.games[copy].turns, moves, strict=True):
            if players[turn.name].learns:
                self._builder_of[turn.name].open(copy, turn, move.view, move.decision)

    def _close(
        self,
        game: MultiAgentBatch,
        copy: int,
        endings: list[Ending],
        players: Mapping[Name, Player],
    ) -> None:
        def settle(name: Name, view: Any, reward: float, terminated: bool, truncated: bool) -> None:
            if name in self._builder_of:
                view = game.reached(copy, name, view)
                self._builder_of[name].close(copy, name, view, reward, terminated, truncated)
            if counts(name):
                self._earned[name] += reward
                self._moves_settled[name] += 1

        def counts(name: Name) -> bool:
            """What an earlier copy earns in a learner's place says nothing of the learner."""
            return players[name].learns or name not in self._builder_of

        for life, view, terminated in endings:
            if life.moves:
                settle(life.name, view, life.unpaid, terminated, not terminated)
            if counts(life.name):
                self._episodes[life.name].add([[life.total, life.moves]])
        for turn in game.games[copy].turns:
            if not turn.is_first:
                settle(turn.name, turn.view, turn.reward, False, False)

    def report(self) -> dict[str, float]:
        by_agent = {name: episodes.metrics() for name, episodes in self._episodes.items()}
        for name, moves in self._moves_settled.items():
            by_agent[name]["reward_per_move"] = self._earned[name] / moves
        self._earned, self._moves_settled = dict.fromkeys(self._earned, 0.0), Counter()
        metrics: dict[str, float] = {"episodes": self._games_played}
        for key in ("episode_return", "episode_length", "reward_per_move"):
            if values := [
                by_agent[name][key] for name in self._builder_of if key in by_agent[name]
            ]:
                metrics[key] = fmean(values)
        return metrics | {
            f"{name}/{key}": value for name, own in by_agent.items() for key, value in own.items()
        }

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "games_played": self._games_played,
            "episodes": [episodes.snapshot() for episodes in self._episodes.values()],
            "ledgers": [builder.snapshot() for builder in self._builders],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._games_played = snapshot["games_played"]
        for episodes, saved in zip(self._episodes.values(), snapshot["episodes"], strict=True):
            episodes.restore(saved)
        for builder, saved in zip(self._builders, snapshot["ledgers"], strict=True):
            builder.restore(saved)

    def _begin(self, env_batch: MultiAgentBatch) -> None:
        self._sheets = [GameLog(env_batch, copy) for copy in range(env_batch.size)]
        for builder in self._builders:
            builder.drop_open_episodes(env_batch.size)

    def _describe_place(self, env_batch: MultiAgentBatch) -> dict[str, Any]:
        carried = [[*key, *each] for key, each in env_batch.carried.items()]
        return {"sheets": [sheet.snapshot() for sheet in self._sheets], "carried": carried}

    def _return_to(self, place: dict[str, Any], env_batch: MultiAgentBatch) -> None:
        self._sheets = [GameLog(env_batch, copy) for copy in range(env_batch.size)]
        for sheet, seed, saved in zip(self._sheets, place["seeds"], place["sheets"], strict=True):
            sheet.replay(seed, *saved)
        env_batch.carried = {
            (copy, name): PolicyState(*x) for copy, name, *x in place.get("carried", ())
        }
