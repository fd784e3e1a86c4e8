"""Collecting in a game, where each learner's rollout fills at its own pace."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tenon.data.policy_state import Recollection
from tenon.data.trajectory import Trajectory
from tenon.envs.games.adapter import Ending
from tenon.envs.games.batch import Game, Move
from tenon.rollout.collector import Collector, Order
from tenon.rollout.episodes import Episodes
from tenon.rollout.game_log import ScoreSheet
from tenon.rollout.players import Lineup, Player
from tenon.rollout.transitions import Ledger
from tenon.settings.players import Name

# A collection ends even if no learner ever moves: after this many times what an even game needs.
_PATIENCE = 4


class GameCollector(Collector[Game]):
    def __init__(self, first_seed: int, orders: Sequence[Order], names: Sequence[Name]) -> None:
        super().__init__(first_seed, orders)
        self._ledgers = [Ledger(order) for order in orders]
        self._ledger_of = {
            name: ledger
            for order, ledger in zip(orders, self._ledgers, strict=True)
            for name in order.agents
        }
        self._episodes = {name: Episodes() for name in names}
        self._games_played = 0
        self._earned: dict[Name, float] = dict.fromkeys(names, 0.0)
        self._moves_settled: Counter[Name] = Counter()

    def collect(
        self, lineup: Lineup, rng: np.random.Generator
    ) -> tuple[int, list[Trajectory | None]]:
        game, steps = self._stage, 0
        assert game is not None
        players = dict(enumerate(map(lineup, self._seeds)))
        most_rounds = _PATIENCE * len(game.roles) * max(order.length for order in self._orders)
        try:
            while steps < most_rounds * game.size and not any(x.is_full for x in self._ledgers):
                steps += game.size
                moves = game.choose(players, rng)
                for copy, own in moves.items():
                    self._open(game, copy, own, players[copy])
                for copy, endings in game.step(moves).items():
                    self._close(game, copy, endings, players[copy])
                if seeds := {x: self._new_seed() for x in moves if not game.tables[x].turns}:
                    game.begin(seeds)
                for copy, seed in seeds.items():
                    self._games_played += 1
                    self._seeds[copy], self._sheets[copy] = seed, ScoreSheet(game, copy)
                    players[copy] = lineup(seed)
        except BaseException:
            # Some copies have made this step and some haven't.
            self.abandon()
            raise
        widths = [game.roles[order.agents[0]].interface.actions.width for order in self._orders]
        return steps, [
            ledger.take(game.size, width) if ledger.is_full else None
            for ledger, width in zip(self._ledgers, widths, strict=True)
        ]

    def _open(
        self, game: Game, copy: int, moves: list[Move], players: Mapping[Name, Player]
    ) -> None:
        self._sheets[copy].record(moves)
        for turn, move in zip(game.tables[copy].turns, moves, strict=True):
            if players[turn.name].learns:
                self._ledger_of[turn.name].open(copy, turn, move.view, move.decision)

    def _close(
        self, game: Game, copy: int, endings: list[Ending], players: Mapping[Name, Player]
    ) -> None:
        def settle(name: Name, view: Any, reward: float, terminated: bool, truncated: bool) -> None:
            if name in self._ledger_of:
                view = game.reached(copy, name, view)
                self._ledger_of[name].close(copy, name, view, reward, terminated, truncated)
            if counts(name):
                self._earned[name] += reward
                self._moves_settled[name] += 1

        def counts(name: Name) -> bool:
            """What an earlier copy earns in a learner's place says nothing of the learner."""
            return players[name].learns or name not in self._ledger_of

        for life, view, terminated in endings:
            if life.moves:
                settle(life.name, view, life.unpaid, terminated, not terminated)
            if counts(life.name):
                self._episodes[life.name].add([[life.total, life.moves]])
        for turn in game.tables[copy].turns:
            if not turn.is_first:
                settle(turn.name, turn.view, turn.reward, False, False)

    def report(self) -> dict[str, float]:
        by_agent = {name: episodes.metrics() for name, episodes in self._episodes.items()}
        for name, moves in self._moves_settled.items():
            by_agent[name]["reward_per_move"] = self._earned[name] / moves
        self._earned, self._moves_settled = dict.fromkeys(self._earned, 0.0), Counter()
        metrics: dict[str, float] = {"episodes": self._games_played}
        for key in ("episode_return", "episode_length", "reward_per_move"):
            if values := [by_agent[name][key] for name in self._ledger_of if key in by_agent[name]]:
                metrics[key] = fmean(values)
        return metrics | {
            f"{name}/{key}": value for name, own in by_agent.items() for key, value in own.items()
        }

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "games_played": self._games_played,
            "episodes": [episodes.snapshot() for episodes in self._episodes.values()],
            "ledgers": [ledger.snapshot() for ledger in self._ledgers],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._games_played = snapshot["games_played"]
        for episodes, saved in zip(self._episodes.values(), snapshot["episodes"], strict=True):
            episodes.restore(saved)
        for ledger, saved in zip(self._ledgers, snapshot["ledgers"], strict=True):
            ledger.restore(saved)

    def _begin(self, stage: Game) -> None:
        self._sheets = [ScoreSheet(stage, copy) for copy in range(stage.size)]
        for ledger in self._ledgers:
            ledger.drop_open_episodes(stage.size)

    def _describe_place(self, stage: Game) -> dict[str, Any]:
        carried = [[*key, *each] for key, each in stage.carried.items()]
        return {"sheets": [sheet.snapshot() for sheet in self._sheets], "carried": carried}

    def _return_to(self, place: dict[str, Any], stage: Game) -> None:
        self._sheets = [ScoreSheet(stage, copy) for copy in range(stage.size)]
        for sheet, seed, saved in zip(self._sheets, place["seeds"], place["sheets"], strict=True):
            sheet.replay(seed, *saved)
        stage.carried = {
            (copy, name): Recollection(*x) for copy, name, *x in place.get("carried", ())
        }
