"""Scoring players over whole episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import warn
from tenon.rollout.players import Player
from tenon.rollout.playing import play_episodes
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings.players import Name
from tenon.settings.values import SEED, count

DEFAULT_MAX_STEPS = 10_000
"""Where an episode is cut unless the user gives a limit, or the environment a longer one."""


@dataclass(frozen=True)
class Evaluation:
    """Each episode's raw, undiscounted return, and its length in the agent's own moves.

    In a game these are means over the agents, and `by_agent` has each one's.
    """

    returns: list[float]
    lengths: list[float]
    by_agent: Mapping[Any, "Evaluation"] = field(default_factory=dict)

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
    by_agent = {name: Evaluation([], []) for name in env_batch.specs}
    unfinished = 0
    for episodes in plan.rounds(env_batch):
        played = play_episodes(env_batch, episodes, players, plan.rng, plan.cap, watch)
        unfinished += played.unfinished
        for name, own in by_agent.items():
            own.returns.extend(played.returns[name])
            own.lengths.extend(played.lengths[name])
    plan.warn_of(unfinished)
    if None in by_agent:
        return by_agent[None]
    returns, lengths = np.mean([(own.returns, own.lengths) for own in by_agent.values()], axis=0)
    return Evaluation(returns.tolist(), lengths.tolist(), by_agent)
