"""Collects rollouts in a multi-agent game, where each learner's rollout fills at its own pace."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tenon.envs.fingerprints import fingerprint_of_turns
from tenon.envs.games.adapter import Ending
from tenon.envs.games.batch import MultiAgentBatch
from tenon.multi_agent.turns import GamePlay
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import Trajectory
from tenon.rollout.action_log import ActionLog, require_match
from tenon.rollout.collector import Collector, Pause, RolloutSpec
from tenon.rollout.episodes import Episodes
from tenon.rollout.players import Move, Player, PlayersBySeed
from tenon.rollout.transitions import TransitionBuilder
from tenon.settings.players import Name

# A collection ends even if no learner ever moves, after this many times the steps that it would
# need if all agents took equal turns.
_PATIENCE = 4


class MultiAgentCollector(Collector[MultiAgentBatch]):
    def __init__(
        self, first_seed: int, rollout_specs: Sequence[RolloutSpec], names: Sequence[Name]
    ) -> None:
        super().__init__(first_seed, rollout_specs)
        self._builders = [TransitionBuilder(spec) for spec in rollout_specs]
        self._builder_of = {
            name: builder
            for spec, builder in zip(rollout_specs, self._builders, strict=True)
            for name in spec.agents
        }
        self._episodes = {name: Episodes() for name in names}
        self._games_played = 0
        self._earned: dict[Name, float] = dict.fromkeys(names, 0.0)
        self._moves_settled: Counter[Name] = Counter()

    def _collect(
        self,
        game: MultiAgentBatch,
        players_by_seed: PlayersBySeed,
        rng: np.random.Generator,
        pause: Pause,
    ) -> list[Trajectory | None] | None:
        players, first = dict(enumerate(map(players_by_seed, self._seeds))), self.waiting
        most_rounds = _PATIENCE * len(game.specs) * max(spec.length for spec in self._rollout_specs)
        try:
            while self.waiting < most_rounds * game.size and not self._has_a_rollout:
                if self.waiting > first and pause():
                    return None
                self.waiting += game.size
                moves = self._play.choose(players, rng)
                for copy, own in moves.items():
                    self._open(game, copy, own, players[copy])
                for copy, endings in self._play.step(moves).items():
                    self._close(game, copy, endings, players[copy])
                # If a worker is lost while resetting one environment, its other games end too.
                while seeds := {x: self._new_seed() for x in moves if not game.games[x].turns}:
                    for copy, seed in seeds.items():
                        self._end_game(copy, game.games[copy].has_failed)
                        self._seeds[copy], players[copy] = seed, players_by_seed(seed)
                    game.begin(seeds)
        except BaseException:
            # Only some of the environments have taken this step.
            self.abandon()
            raise
        return [
            builder.take(game.size, game.specs[spec.agents[0]].interface)
            if builder.is_full
            else None
            for builder, spec in zip(self._builders, self._rollout_specs, strict=True)
        ]

    @property
    def _has_a_rollout(self) -> bool:
        return any(builder.is_full for builder in self._builders)

    def _end_game(self, copy: int, has_failed: bool) -> None:
        self._games_played += not has_failed
        self._log.clear(copy)
        for builder in self._builders if has_failed else ():
            builder.drop_open_moves(copy)

    def _open(
        self, game: MultiAgentBatch, copy: int, moves: list[Move], players: Mapping[Name, Player]
    ) -> None:
        turns = game.games[copy].turns
        numbers = array("d", [fingerprint_of_turns(turns)])
        for turn, move in zip(turns, moves, strict=True):
            numbers.extend(game.specs[turn.name].interface.given_actions.flatten(move.action))
            if players[turn.name].learns:
                self._builder_of[turn.name].open(copy, turn, move.view, move.row)
        self._log.add(copy, numbers)

    def _close(
        self,
        game: MultiAgentBatch,
        copy: int,
        endings: list[Ending],
        players: Mapping[Name, Player],
    ) -> None:
        def settle(name: Name, view: Any, reward: float, *rest: Any) -> None:
            if name in self._builder_of:
                view = self._play.reached(copy, name, view, players[name])
                self._builder_of[name].close(copy, name, view, reward, *rest)
            if counts(name):
                self._earned[name] += reward
                self._moves_settled[name] += 1

        def counts(name: Name) -> bool:
            """Returns whether to count an agent's score: not if a past policy took its place."""
            return players[name].learns or name not in self._builder_of

        for life, view, terminated, extras in endings:
            if life.moves:
                settle(life.name, view, life.unpaid, terminated, not terminated, extras)
            if counts(life.name):
                self._episodes[life.name].add([[life.total, life.moves]])
        _rate(endings, players)
        for turn in game.games[copy].turns:
            if not turn.is_first:
                settle(turn.name, turn.view, turn.reward, False, False, turn.extras)

    def report(self, ends_iteration: bool = True) -> dict[str, float]:
        by_agent = {name: episodes.metrics() for name, episodes in self._episodes.items()}
        for name, moves in self._moves_settled.items():
            by_agent[name]["reward_per_move"] = self._earned[name] / moves
        if ends_iteration:
            self._earned, self._moves_settled = dict.fromkeys(self._earned, 0.0), Counter()
        metrics: dict[str, float] = {"episodes": self._games_played, **super().report()}
        for key in ("episode_return", "episode_length", "reward_per_move"):
            if values := [
                by_agent[name][key] for name in self._builder_of if key in by_agent[name]
            ]:
                metrics[key] = fmean(values)
        return metrics | {
            f"{name}/{key}": value for name, own in by_agent.items() for key, value in own.items()
        }

    def forget(self) -> None:
        super().forget()
        for builder in self._builders:
            builder.drop_open_episodes(copies=0)
        for episodes in self._episodes.values():
            episodes.recent.clear()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {
            "games_played": self._games_played,
            "episodes": [episodes.snapshot() for episodes in self._episodes.values()],
            "builders": [builder.snapshot() for builder in self._builders],
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._games_played = snapshot["games_played"]
        for episodes, saved in zip(self._episodes.values(), snapshot["episodes"], strict=True):
            episodes.restore(saved)
        for builder, saved in zip(self._builders, snapshot["builders"], strict=True):
            builder.restore(saved)

    def _begin(self, envs: MultiAgentBatch) -> None:
        self._play, self._log = GamePlay(envs), ActionLog(envs.size)
        for builder in self._builders:
            builder.drop_open_episodes(envs.size)

    def _describe_place(self, envs: MultiAgentBatch) -> dict[str, Any]:
        states = [[*key, *each] for key, each in self._play.policy_states.items()]
        return {"log": self._log.snapshot(_fingerprints(envs)), "policy_states": states}

    def _return_to(self, place: dict[str, Any], envs: MultiAgentBatch) -> None:
        def repeat(numbers: Mapping[int, np.ndarray]) -> dict[int, int]:
            used, actions = dict.fromkeys(numbers, 0), {copy: list[Any]() for copy in numbers}
            for copy, own in numbers.items():
                for turn in envs.games[copy].turns:
                    reader = envs.specs[turn.name].interface.given_actions
                    actions[copy].append(reader.member(own[used[copy] :][: reader.size]))
                    used[copy] += reader.size
            envs.step(actions)
            require_match([not envs.games[copy].has_failed for copy in actions])
            return used

        self._log = ActionLog.replay(place["log"], lambda: _fingerprints(envs), repeat)
        self._play = GamePlay(envs)
        self._play.states = {(x, name): PolicyState(*y) for x, name, *y in place["policy_states"]}


def _rate(endings: Sequence[Ending], players: Mapping[Name, Player]) -> None:
    """Tells each learner its result against the snapshots that left the game together with it."""
    results = [(players[life.name], life.total) for life, *_ in endings]
    if snapshots := [(x.rating, total) for x, total in results if x.rating is not None]:
        rating, theirs = map(fmean, zip(*snapshots, strict=True))
        for player, total in results:
            if player.note_result is not None:
                player.note_result(rating, total - theirs)


def _fingerprints(envs: MultiAgentBatch) -> list[int]:
    return [fingerprint_of_turns(envs.games[copy].turns) for copy in range(envs.size)]
