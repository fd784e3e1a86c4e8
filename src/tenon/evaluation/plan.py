"""Chooses the episodes of an evaluation, and makes sure that each is played to its end."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.failures import TooManyFailuresError
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import warn
from tenon.replay.episode_totals import UNLIMITED_EPISODE_STEPS
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings.players import Name
from tenon.settings.values import SEED, count
from tenon.spaces import tree

DEFAULT_MAX_STEPS = UNLIMITED_EPISODE_STEPS
"""The default step limit of an episode, unless the environment has a longer time limit."""
_MOST_LOST_IN_A_ROW = 5

T = TypeVar("T")
Round = Callable[[int], Sequence[T | None]]
"""A function that plays the newly begun episodes in the first n environments.

It returns a result for each, or None where the environment failed.
"""


class Start(NamedTuple):
    """Identifies an episode's start. Two players met the same episode only if these are equal."""

    number: int
    fingerprint: int


class EpisodePlan:
    """The episodes to play, their step limit, and a record of how they went."""

    def __init__(self, episodes: Any, seed: Any, max_steps: Any) -> None:
        self.episodes, self.seed = count().read("episodes", episodes), SEED.read("seed", seed)
        self._limit = None if max_steps is None else count().read("max_steps", max_steps)
        self.rng = generator(self.seed, Stream.EVALUATION)
        self.cap: int = self._limit or DEFAULT_MAX_STEPS
        self.in_turn = False
        """True if one environment plays all episodes. Parallel ones might repeat the same data."""
        self.counts_resets = False
        """True if a recreated environment must be reset until it catches up with the old one."""
        self.starts: list[Start] = []
        self.ends: list[int] = []
        """A fingerprint of each episode's last observation, kept only if `in_turn` is true."""
        self.returns: list[float] = []
        """The returns, set by the scorer. With `starts` and `ends`, they identify episodes."""
        self.distinct = self.episodes
        """The number of episodes before the environment's own data start to repeat."""
        self.failures = 0
        """How many episodes had to be played again."""
        self.has_met_a_failure = False
        """True after any failure, even in a reset, which can change the episode that follows."""
        self._first_seed = first_episode_seed(self.seed, Stream.EVALUATION_EPISODES)
        self.passed_over = 0
        """The number of episodes that the environment skipped before the first planned one."""

    def open(
        self,
        environment: Environment,
        specs: Mapping[Name, AgentSpec],
        most_copies: int,
        options: WorkerOptions = NO_WORKERS,
    ) -> EnvBatch:
        """Opens the environments, with those of the training's `options` that apply to them."""
        self.cap = self._limit or max(environment.time_limit() or 0, DEFAULT_MAX_STEPS)
        copies = min(self.episodes, most_copies)
        options = options._replace(workers=options.workers and min(options.workers, copies))
        return environment.open(specs, copies, environment.applicable(options))

    def seed_of(self, number: int) -> int:
        return episode_seed(self._first_seed, number)

    def play(self, envs: EnvBatch, play_round: Round[T]) -> Iterator[T]:
        """Yields each episode's result in order, playing one episode per environment in each round.

        Taking episodes as they finish would favour short ones. An episode that fails is played
        again. If it fails twice, the episode itself may be the cause, so a new one replaces it.
        """
        width, first, lost = 1 if self.in_turn else envs.size, 0, 0
        while left := self.episodes - len(self.starts):
            played = self._round(envs, first, count := min(width, left), play_round)
            first += count
            for start, result in played:
                if result is None:
                    self.failures += 1
                    # Replay it alone, since a lost worker also loses its other episodes.
                    ((start, result),) = self._round(envs, start.number, 1, play_round)
                lost = lost + 1 if result is None else 0
                if lost == _MOST_LOST_IN_A_ROW:
                    raise TooManyFailuresError(
                        f"The environment failed twice in each of {lost} episodes in a row, so "
                        "there is no score. Mend it or, if the actions cause the failures, "
                        "terminate with a penalty."
                    )
                if result is not None:
                    self.starts.append(start)
                    self.ends += [_fingerprint(envs, 0)] if self.in_turn else []
                    yield result
        self.has_met_a_failure = envs.failures > 0
        if self.failures:
            warn(
                f"The environment failed in {self.failures} of {first} episodes. Each was played "
                "again, or replaced if it failed twice, so only whole episodes count."
            )

    def warn_of(self, unfinished: int) -> None:
        if unfinished and self._limit is None:
            warn(
                f"{unfinished} of {self.episodes} episodes had not ended after {self.cap:,} "
                "steps, and were cut there. Set max_steps to choose the limit."
            )

    def _round(
        self, envs: EnvBatch, first: int, count: int, play_round: Round[T]
    ) -> list[tuple[Start, T | None]]:
        # The environments of a vector environment may each hold a different scenario, so they take
        # turns.
        copies = [first % envs.size] if self.in_turn else list(range(count))
        envs.reset(seeds := [self.seed_of(first + n) for n in range(count)])
        while self.counts_resets and envs.resets <= self.passed_over + first:
            envs.reset(seeds)
        starts = [Start(first + n, _fingerprint(envs, copy)) for n, copy in enumerate(copies)]
        return list(zip(starts, play_round(copies[-1] + 1)[copies[0] :], strict=True))


def _fingerprint(envs: EnvBatch, copy: int) -> int:
    """Hashes the raw observations, since each player may store them in a different form."""
    crc = 0
    for name, view in envs.seen(copy).items():
        leaves = envs.specs[name].interface.observations.leaves
        for leaf, batch in zip(leaves, view.observation, strict=True):
            if not tree.varies(leaf.space):
                crc = zlib.crc32(np.asarray(leaf.raw(batch), np.float32).tobytes(), crc)
    return crc
