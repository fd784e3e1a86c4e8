"""Scoring players over whole episodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import warn
from tenon.rollout.players import Player
from tenon.rollout.playing import EpisodeResults, play_episodes
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings.players import Name
from tenon.settings.values import SEED, count

DEFAULT_MAX_STEPS = 10_000
"""Where an episode is cut unless the user gives a limit, or the environment a longer one."""


@dataclass(frozen=True)
class Evaluation:
    """Each episode's raw, undiscounted return, and its length in the agent's own moves.

    For each number in `info`, `totals[key]` has each episode's sum, and `finals[key]` its last
    value. Where an episode never had the key, they are 0 and NaN.

    In a game these are all means over the agents, and `by_agent` has each one's.
    """

    returns: list[float]
    lengths: list[float]
    by_agent: Mapping[Any, "Evaluation"] = field(default_factory=dict)
    # Evaluations that are equal stay so, though `info` may have a clock's readings.
    totals: Mapping[str, list[float]] = field(default_factory=dict, compare=False)
    finals: Mapping[str, list[float]] = field(default_factory=dict, compare=False)

    @property
    def mean(self) -> float:
        """Of `returns`."""
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """Of `returns`."""
        return float(np.std(self.returns))

    def __str__(self) -> str:
        return (
            f"mean return {self.mean:.6g}, std {self.std:.4g}, over {len(self.returns)} episodes "
            f"of mean length {np.mean(self.lengths):.6g}"
        ) + "".join(f"\n  {name}: {own}" for name, own in self.by_agent.items())


class EpisodePlan:
    """Which episodes to play, and where to cut them."""

    def __init__(self, episodes: Any, seed: Any, max_steps: Any) -> None:
        self._episodes, seed = count().read("episodes", episodes), SEED.read("seed", seed)
        self._limit = None if max_steps is None else count().read("max_steps", max_steps)
        self._first_seed = first_episode_seed(seed, Stream.EVALUATION_EPISODES)
        self.rng = generator(seed, Stream.EVALUATION)
        self.cap: int = self._limit or DEFAULT_MAX_STEPS

    def open(
        self,
        environment: Environment,
        specs: Mapping[Name, AgentSpec],
        most_copies: int,
        options: WorkerOptions = NO_WORKERS,
    ) -> EnvBatch:
        """Of the training's `options`, it takes what can apply to this environment."""
        self.cap = self._limit or max(environment.time_limit() or 0, DEFAULT_MAX_STEPS)
        copies = min(self._episodes, most_copies)
        options = options._replace(workers=options.workers and min(options.workers, copies))
        return environment.open(specs, copies, environment.applicable(options))

    def rounds(self, env_batch: EnvBatch) -> Iterator[int]:
        """Begins an episode in each copy, round after round, and yields how many.

        Taking episodes as they finish would count more of the short ones.
        """
        for first in range(0, self._episodes, env_batch.size):
            numbers = range(first, min(first + env_batch.size, self._episodes))
            env_batch.reset([episode_seed(self._first_seed, number) for number in numbers])
            yield len(numbers)

    def warn_of(self, unfinished: int) -> None:
        if unfinished and self._limit is None:
            warn(
                f"{unfinished} of {self._episodes} episodes had not ended after {self.cap:,} "
                "steps, and were cut there. Set max_steps to choose the limit."
            )


class EvaluationSetup(NamedTuple):
    """All that it takes to play a plan's episodes."""

    players: Mapping[Name, Player]
    environment: Environment
    env_batch: EnvBatch
    plan: EpisodePlan


def evaluate(setup: EvaluationSetup, watch: Callable[[], None] = lambda: None) -> Evaluation:
    players, _, env_batch, plan = setup
    rounds = [
        play_episodes(env_batch, episodes, players, plan.rng, plan.cap, watch)
        for episodes in plan.rounds(env_batch)
    ]
    plan.warn_of(sum(played.unfinished for played in rounds))
    by_agent = {name: _evaluation_of(name, rounds) for name in env_batch.specs}
    return by_agent[None] if None in by_agent else replace(mean_of(by_agent), by_agent=by_agent)


def _evaluation_of(name: Name, rounds: Sequence[EpisodeResults]) -> Evaluation:
    meters = [x for played in rounds for x in played.meters[name]]
    keys = dict.fromkeys(key for each in meters for key in each.totals)
    return Evaluation(
        [x for played in rounds for x in played.returns[name]],
        [x for played in rounds for x in played.lengths[name]],
        totals={key: [each.totals.get(key, 0.0) for each in meters] for key in keys},
        finals={key: [each.finals.get(key, np.nan) for each in meters] for key in keys},
    )


def mean_of(by_agent: Mapping[Any, Evaluation]) -> Evaluation:
    """Episode by episode. A key's means are over the agents that have it."""

    def by_key(tables: list[Mapping[str, list[float]]]) -> dict[str, list[float]]:
        keys = dict.fromkeys(key for table in tables for key in table)
        return {key: np.mean([x[key] for x in tables if key in x], 0).tolist() for key in keys}

    each = by_agent.values()
    returns, lengths = np.mean([(own.returns, own.lengths) for own in each], axis=0).tolist()
    totals, finals = by_key([own.totals for own in each]), by_key([own.finals for own in each])
    return Evaluation(returns, lengths, totals=totals, finals=finals)
