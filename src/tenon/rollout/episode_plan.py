"""Chooses the episodes of an evaluation, and sees that each of them is played to its end."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tenon.data.episode_totals import UNLIMITED_EPISODE_STEPS
from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.failures import TooManyFailuresError
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import warn
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings.players import Name
from tenon.settings.values import SEED, count
from tenon.spaces import tree

DEFAULT_MAX_STEPS = UNLIMITED_EPISODE_STEPS
"""Where an episode is cut unless the user gives a limit, or the environment a longer one."""
_MOST_LOST_IN_A_ROW = 5

T = TypeVar("T")
Round = Callable[[int], Sequence[T | None]]
"""Plays the episodes that have just begun in so many copies. One that fails gives None."""


class Start(NamedTuple):
    """How an episode began. Two players met the same episode only if theirs are equal."""

    number: int
    fingerprint: int


class EpisodePlan:
    """Says which episodes to play and where to cut them, and notes how they went."""

    def __init__(self, episodes: Any, seed: Any, max_steps: Any) -> None:
        self.episodes, self.seed = count().read("episodes", episodes), SEED.read("seed", seed)
        self._limit = None if max_steps is None else count().read("max_steps", max_steps)
        self.rng = generator(self.seed, Stream.EVALUATION)
        self.cap: int = self._limit or DEFAULT_MAX_STEPS
        self.in_turn = False
        """Whether one copy plays them all, since copies side by side might play the same data."""
        self.counts_resets = False
        """Whether a copy that is made again must be reset until it is where the last one was."""
        self.starts: list[Start] = []
        self.ends: list[int] = []
        """A fingerprint of each episode's last observation, if they are played in turn."""
        self.returns: list[float] = []
        """With those two, they tell episodes apart. Whoever scores the episodes fills them in."""
        self.distinct = self.episodes
        """How many there are before the environment's own data begin again."""
        self.failures = 0
        """How many episodes had to be played again."""
        self.has_met_a_failure = False
        """In a reset too, which costs no episode but may bring another."""
        self._first_seed = first_episode_seed(self.seed, Stream.EVALUATION_EPISODES)
        self.passed_over = 0
        """How many episodes the copy has played before the first one."""

    def open(
        self,
        environment: Environment,
        specs: Mapping[Name, AgentSpec],
        most_copies: int,
        options: WorkerOptions = NO_WORKERS,
    ) -> EnvBatch:
        """Opens the copies, with those of the training's `options` that can apply to them."""
        self.cap = self._limit or max(environment.time_limit() or 0, DEFAULT_MAX_STEPS)
        copies = min(self.episodes, most_copies)
        options = options._replace(workers=options.workers and min(options.workers, copies))
        return environment.open(specs, copies, environment.applicable(options))

    def seed_of(self, number: int) -> int:
        return episode_seed(self._first_seed, number)

    def play(self, envs: EnvBatch, play_round: Round[T]) -> Iterator[T]:
        """Yields each episode's result in order, from rounds of one episode in each copy.

        Taking episodes as they finish would count more of the short ones. One that fails is played
        again. If it fails twice, the fault may lie in it, and a further one makes up the number.
        """
        width, first, lost = 1 if self.in_turn else envs.size, 0, 0
        while left := self.episodes - len(self.starts):
            played = self._round(envs, first, count := min(width, left), play_round)
            first += count
            for start, result in played:
                if result is None:
                    self.failures += 1
                    # Alone, since a lost worker takes its other episodes with it.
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
        # A vector environment's copies may each hold another scenario, so they take turns.
        copies = [first % envs.size] if self.in_turn else list(range(count))
        envs.reset(seeds := [self.seed_of(first + n) for n in range(count)])
        while self.counts_resets and envs.resets <= self.passed_over + first:
            envs.reset(seeds)
        starts = [Start(first + n, _fingerprint(envs, copy)) for n, copy in enumerate(copies)]
        return list(zip(starts, play_round(copies[-1] + 1)[copies[0] :], strict=True))


def _fingerprint(envs: EnvBatch, copy: int) -> int:
    """Hashes the environment's own values, which each player may store in another form."""
    crc = 0
    for name, view in envs.seen(copy).items():
        leaves = envs.specs[name].interface.observations.leaves
        for leaf, batch in zip(leaves, view.observation, strict=True):
            if not tree.varies(leaf.space):
                crc = zlib.crc32(np.asarray(leaf.raw(batch), np.float32).tobytes(), crc)
    return crc
