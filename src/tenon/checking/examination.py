"""Plays an environment at random, with the checks of training and some stricter ones."""

import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from tenon.checking import checkers
from tenon.checking.report import Report
from tenon.checking.stopwatch import Stopwatch
from tenon.envs import repeating
from tenon.envs.environment import Environment
from tenon.envs.fingerprints import fingerprint
from tenon.errors import TenonError, TenonWarning
from tenon.evaluation.episodes import EpisodeResults, play_episodes
from tenon.evaluation.plan import DEFAULT_MAX_STEPS
from tenon.replay.trajectory import View, stacked
from tenon.rollout.players import at_random
from tenon.seats.learning import LearningSeat
from tenon.seats.seat import Seat
from tenon.seats.seating import Seating
from tenon.seeding import Stream, episode_seed, first_episode_seed, generator
from tenon.settings import core
from tenon.settings.players import Name
from tenon.spaces import bounds
from tenon.spaces.item_watch import ItemWatch

_MOST_EPISODES = 1000
_REPEATED_EPISODES = 8
_PATIENCE = 3
_BYTES_AT_ONCE = 2**24


class _TimeIsUp(BaseException):
    pass


@dataclass
class _Episode:
    prints: list[object] = field(default_factory=list)
    """Fingerprints of the observations at the start and after each step."""
    played: EpisodeResults | None = None
    """The episode's results, or None if an error or the deadline stopped it."""

    @property
    def steps(self) -> int:
        return max(len(self.prints) - 1, 0)

    @property
    def has_ended(self) -> bool:
        return self.played is not None and not self.played.unfinished


@contextmanager
def reporting() -> Iterator[Report]:
    """Yields a report, and adds to it every warning that is issued inside the block."""
    report = Report()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TenonWarning)
        yield report
    for warning in caught:
        (report.warning if warning.category is TenonWarning else report.note)(str(warning.message))


def examine(
    environment: Environment, seating: Seating, seed: int, seconds: float, report: Report
) -> None:
    """Checks an environment and fills in `report`. Records the source of masks in `seating`."""
    examiner = _Examiner(environment, seating, seed, report)
    with closing(examiner.env_batch):
        episodes = examiner.play_for(seconds)
        examiner.repeat(episodes, seconds)
    try:
        examiner.env_batch.info_watch.conclude()
    except TenonError as error:
        report.problem(str(error))
    seating.mask_origins = examiner.env_batch.mask_origins
    report.facts += examiner.stopwatch.facts()
    _judge_endings(episodes, environment.time_limit(), report)
    _judge_signal(episodes, report)
    # The checkers get a new instance, and some simulators allow only one at a time.
    environment.close()
    checkers.consult(environment.first(), report)


class _Examiner:
    def __init__(self, environment: Environment, seating: Seating, seed: int, report: Report):
        specs = {name: x._replace(is_strict=True) for name, x in seating.specs(True).items()}
        self.env_batch = environment.open(specs, 1)
        self._players = {name: at_random(spec.interface.actions) for name, spec in specs.items()}
        self._seed, self._report = seed, report
        self._longest = max((environment.time_limit() or 0) + 1, DEFAULT_MAX_STEPS)
        self._unread: dict[Name, list[View]] = {name: [] for name in specs}
        self._item_watches = {name: _item_watch(x) for name, x in seating.seat_of.items()}
        self._deadline = 0.0
        self.stopwatch = Stopwatch(environment, self.env_batch)

    def play_for(self, seconds: float) -> list[_Episode]:
        # The first step isn't timed, since it may compile code or start a simulator.
        self._deadline = np.inf
        self._play(0, 1)
        self.stopwatch.start()
        began = time.monotonic()
        # The first episode gets extra time, to find out whether episodes end at all.
        self._deadline = began + _PATIENCE * seconds
        episodes = [self._play(0, self._longest)]
        self._deadline = began + seconds
        while len(episodes) < _MOST_EPISODES and time.monotonic() < self._deadline:
            episodes.append(self._play(len(episodes), self._longest))
        return episodes

    def repeat(self, episodes: list[_Episode], seconds: float) -> None:
        """Replays episodes, and warns if the same seeds and actions give different results."""
        self._deadline = time.monotonic() + seconds
        for number, first in enumerate(episodes[:_REPEATED_EPISODES]):
            generators = repeating.global_generators()
            second = self._play(number, self._longest)
            agree = [a == b for a, b in zip(first.prints, second.prints, strict=False)]
            if first.played and second.played:
                agree.append(first.played[:3] == second.played[:3])
            if not all(agree):
                self._report.warning(_why_unrepeatable(not agree[0], generators))
            if not all(agree) or time.monotonic() > self._deadline:
                break

    def _play(self, number: int, most_steps: int) -> _Episode:
        env_batch, episode = self.env_batch, _Episode()

        def watch() -> None:
            seen = env_batch.seen()
            episode.prints.append({name: int(fingerprint(x, 1)[0]) for name, x in seen.items()})
            for name, view in seen.items():
                self._unread[name].append(view)
                self._read(name, _BYTES_AT_ONCE // env_batch.specs[name].interface.bytes_per_view)
            if time.monotonic() > self._deadline and episode.steps:
                raise _TimeIsUp

        first = first_episode_seed(self._seed, Stream.EVALUATION_EPISODES)
        rng = generator(self._seed, Stream.EVALUATION, number)
        try:
            env_batch.reset(
                [episode_seed(first, number * env_batch.size + n) for n in range(env_batch.size)]
            )
            episode.played = play_episodes(env_batch, 1, self._players, rng, most_steps, watch)
        except TenonError as error:
            self._report.problem(str(error))
        except _TimeIsUp:
            pass
        for name in self._unread:
            self._read(name, 0)
        return episode

    def _read(self, name: Name, beyond: int) -> None:
        """Checks the agent's unread observations, if there are more than `beyond`."""
        if len(views := self._unread[name]) > beyond:
            interface = self.env_batch.specs[name].interface
            leaves = interface.observations.leaves
            batches = stacked([View(x.observation, None) for x in views], len(views)).observation
            for leaf, batch in zip(leaves, batches, strict=True):
                self._report.warnings |= bounds.complaints(leaf, batch) | self._report.warnings
            for complaint in self._item_watches[name].complaints(batches):
                self._report.warning(complaint)
            views.clear()


def _item_watch(seat: Seat) -> ItemWatch:
    return ItemWatch(
        seat.interface, core(seat.settings) if isinstance(seat, LearningSeat) else None
    )


def _why_unrepeatable(from_the_start: bool, before: dict[str, str]) -> str:
    return (
        "Episodes don't repeat: the same seed and actions gave two different episodes, since "
        f"{repeating.cause(from_the_start, before)}. Runs can then be neither repeated nor resumed "
        f"in place. {repeating.REMEDY}"
    )


def _judge_endings(episodes: list[_Episode], time_limit: int | None, report: Report) -> None:
    ended = [x for x in episodes if x.has_ended]
    if ended:
        lengths = [x.steps for x in ended]
        mean = np.mean([np.mean([*x.played.returns.values()]) for x in ended if x.played])
        report.facts.append(
            f"Random play: {len(ended):,} episodes of {min(lengths):,} to {max(lengths):,} steps, "
            f"with a mean return of {mean:.5g}."
        )
    remedy = (
        "Unless episodes end, there is no return to report or to choose best.tenon by. Return "
        "truncated=True at a time limit, or add gymnasium.wrappers.TimeLimit, which also declares "
        "a longer one."
    )
    longest = max((x.steps for x in episodes), default=0)
    if any(x.played and x.played.unfinished for x in episodes):
        (report.note if ended else report.warning)(
            f"An episode had not ended after {longest:,} steps. {remedy}"
        )
    elif not (ended or report.problems):
        known = f"Its time limit is {time_limit:,}." if time_limit else remedy
        report.note(
            f"No episode had ended after {longest:,} steps, when time was up; --seconds allows "
            f"more. {known}"
        )


def _judge_signal(episodes: list[_Episode], report: Report) -> None:
    returns = {str(x.played.returns) for x in episodes if x.played}
    if len(returns) == 1 and sum(x.played is not None for x in episodes) > 1:
        report.note(
            "Every episode of random play had the same return, so learning has nothing to go by "
            "at first. Reward progress, set curiosity, or start from demonstrations."
        )
    if len({str(each) for x in episodes for each in x.prints}) == 1 and episodes[0].steps:
        report.note("The observation never changed. Put into it what the best action depends on.")
