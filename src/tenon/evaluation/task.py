"""The task that players are scored on. Every evaluation gets its episodes from this module."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tenon.envs import repeating
from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.fingerprints import fingerprint
from tenon.envs.single_agent import BatchedEnv
from tenon.envs.workers.pool import NO_WORKERS, WorkerOptions
from tenon.errors import warn
from tenon.evaluation.budgets import held_to
from tenon.evaluation.episodes import play_episodes
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.scores import EvaluationSetup
from tenon.rollout.players import Player
from tenon.rollout.rules import ClippedRule, FunctionPlayer
from tenon.seats.seating import Seating
from tenon.seeding import Stream, generator
from tenon.settings.budget import Budget
from tenon.settings.players import Name

_MOST_TRIALS, _MOST_IN_A_MODEL = 5, 256

Trace = list[Any]
"""The fingerprints of all of an episode's observations, followed by its returns."""


@dataclass(frozen=True)
class EvaluationTask:
    """An environment, with its arguments, wrappers and calls, and the conditions of play."""

    environment: Environment
    worker_options: WorkerOptions = NO_WORKERS
    """The worker options, including what counts as a failure and how many are allowed."""
    budgets: Mapping[Name, Budget] = field(default_factory=dict)
    """The budgets that players must keep to, even if they weren't trained with them."""
    is_in_training: bool = False
    """True if training uses these same environments, so that they must not be replaced."""
    is_a_device: bool = False
    """True if steps are too costly to spend on probing the environment, as on a real device."""
    passed_over: int = 0
    """The number of initial episodes to skip, because they were used to select a player.

    It applies only if the environment takes the next part of its data at each reset.
    """

    @contextmanager
    def played_by(
        self, seating: Seating, deterministic: bool | None, plan: EpisodePlan, most_copies: int
    ) -> Iterator[EvaluationSetup]:
        """Opens the environments for a plan's episodes.

        Many simulators take the next part of their data at each reset, whatever the seed. Parallel
        environments would then all play the same part, and a used environment would play a later
        one. So unless the seed is known to determine the episode, one new environment plays all the
        episodes in turn.
        """
        trial, environment = self._trial(seating, deterministic, plan), self.environment
        width, habits = (
            environment.fixed_size() or min(plan.episodes, most_copies),
            environment.habits,
        )
        if width > 1 and (habits.obeys_seed is None or habits.is_seeded) and not self.is_a_device:
            with closing(trial.open(most_copies)) as envs:
                if trial.obeys_seed(envs) and habits.is_seeded:
                    yield EvaluationSetup(trial.players, environment, envs, plan)
                    return
        plan.in_turn = True
        if not habits.is_seeded and self._can_renew:
            environment.close()
            plan.counts_resets = environment.steps_single_copies and not self.is_a_device
        with closing(trial.open(1)) as envs:
            plan.passed_over = self.passed_over * plan.counts_resets
            for _ in range(plan.passed_over):
                trial.trace(envs, 0)
            yield (setup := EvaluationSetup(trial.players, environment, envs, plan))
        self._warn_if_the_episodes_have_moved(plan)
        self._warn_if_the_data_ran_out(setup)

    def copies_for(self, seating: Seating, plan: EpisodePlan, usual: int) -> int:
        """Returns how many episodes to play at once. In a model, many cost hardly more than one."""
        if not self.environment.model:
            return usual
        # A plain function may keep a state that Tenon can't copy.
        rule = seating.seats[0].player(True)
        is_alone = isinstance(rule, FunctionPlayer) and not rule.has_state
        return usual if is_alone else min(plan.episodes, _MOST_IN_A_MODEL)

    def why_episodes_differ(self, setup: EvaluationSetup) -> str | None:
        """Plays an episode twice. Returns why players would meet different episodes, or None."""
        trial = _Trial(self, setup.env_batch.specs, setup.players, setup.plan)
        habits, generators = self.environment.habits, repeating.global_generators()
        with closing(trial.open(1)) as envs:
            if trial.obeys_seed(envs):
                return None
        if self._can_renew and habits.new_copies_repeat is None:
            habits.new_copies_repeat = trial.agree(trial.in_a_new_copy(), trial.in_a_new_copy())
        if habits.new_copies_repeat:
            return None
        return repeating.cause(habits.differ_from_the_start, generators)

    @property
    def _can_renew(self) -> bool:
        return self.environment.can_be_copied and not self.is_in_training

    def _trial(self, seating: Seating, deterministic: bool | None, plan: EpisodePlan) -> "_Trial":
        self.environment.may_be_down = bool(self.worker_options.failure_rate)
        if isinstance(self.environment.first(), BatchedEnv):
            self.environment.habits.obeys_seed = True
        elif plan.cap > (habits := self.environment.habits).longest_trial:
            # The environment may advance only when an episode ends, and the earlier trial may have
            # been cut before that.
            habits.obeys_seed, habits.longest_trial = None, plan.cap
        specs = seating.specs_in(self.environment.spaces())
        players = seating.players(deterministic, specs)
        if self.environment.model and isinstance(rule := players[None], FunctionPlayer):
            players[None] = ClippedRule(rule)
        for name, budget in self.budgets.items():
            if name in specs and specs[name].interface.budget != budget:
                players[name] = held_to(budget, players[name], specs[name].interface)
        return _Trial(self, specs, players, plan)

    def _warn_if_the_data_ran_out(self, setup: EvaluationSetup) -> None:
        """Warns if the environment's data ran out, after ruling out episodes alike by chance."""
        plan, habits = setup.plan, self.environment.habits
        starts = (start.fingerprint for start in plan.starts)
        episodes = list(zip(starts, plan.ends, plan.returns, strict=False))
        period = _period_of(episodes)
        may_have_gone_back = (
            plan.failures and 1 < episodes.count(episodes[0]) < len(episodes) if episodes else False
        )
        if not (plan.counts_resets and (period or may_have_gone_back)):
            return
        if self.why_episodes_differ(setup) or habits.obeys_seed:
            return
        plan.distinct = period or plan.distinct
        if plan.failures:
            warn(
                "Some episodes were played more than once. The environment's data are used up, or "
                "it began them again after a failure. Have its reset move on to the next stretch, "
                "or choose one by the seed."
            )
        else:
            warn(
                f"Only {period} of the {plan.episodes} episodes differ: the environment walks "
                "through its own data, and then begins again. Give it more data, or ask for "
                f"{period} episodes."
            )

    def _warn_if_the_episodes_have_moved(self, plan: EpisodePlan) -> None:
        if not (start := plan.starts[:1]):
            return
        habits = self.environment.habits
        has_moved = habits.first_starts.setdefault(plan.seed, start) != start
        if has_moved and not (habits.has_warned or plan.has_met_a_failure or self.is_a_device):
            habits.has_warned = True
            remedy = (
                "Pass an id, class or function that makes it, with num_envs above 1, so that each "
                "evaluation gets a new instance."
                if not self._can_renew
                else "Have its reset draw all randomness from the seed."
            )
            warn(
                "This evaluation met other episodes than the last one with the same seed, so luck "
                f"doesn't cancel between their scores. {remedy}"
            )


def _shown(envs: EnvBatch) -> dict[Name, int]:
    return {name: int(fingerprint(view, 1)[0]) for name, view in envs.seen().items()}


def _period_of(episodes: Sequence[Any]) -> int | None:
    """Returns the period with which episodes repeat, or None if they don't or are all the same."""
    periods = (n for n in range(1, len(episodes)) if episodes[n] == episodes[0])
    period = next((n for n in periods if episodes[n:] == episodes[:-n]), 1)
    return period if period > 1 else None


@dataclass
class _Trial:
    """Plays single episodes, to find out how the environment chooses them."""

    task: EvaluationTask
    specs: Mapping[Name, AgentSpec]
    players: Mapping[Name, Player]
    """The players that act in the trial, since random actions might break a simulator."""
    plan: EpisodePlan

    def open(self, copies: int) -> EnvBatch:
        return self.plan.open(self.task.environment, self.specs, copies, self.task.worker_options)

    def obeys_seed(self, envs: EnvBatch) -> bool:
        habits = self.task.environment.habits
        for number in range(_MOST_TRIALS) if habits.obeys_seed is None else ():
            # A failure brings a new environment, which says nothing about used ones.
            if (first := self.trace(envs, number)) and (second := self.trace(envs, number)):
                habits.obeys_seed = self.agree(first, second)
                if habits.obeys_seed:
                    self._try_another_seed(envs, number, first)
                break
        return bool(habits.obeys_seed)

    def agree(self, first: Trace, second: Trace) -> bool:
        self.task.environment.habits.differ_from_the_start = first[:1] != second[:1]
        return first == second

    def _try_another_seed(self, envs: EnvBatch, number: int, first: Trace) -> None:
        """Checks that another seed changes the episode, and that the first seed then restores it.

        The second check is needed because the first two parts of the environment's data may just be
        alike. Most episodes differ in their first observation, which costs no step to see.
        """
        habits = self.task.environment.habits
        if (other := self._beginning(envs, number + 1)) != first[:1]:
            again, first = self._beginning(envs, number), first[:1]
        elif (other := self.trace(envs, number + 1)) != first:
            again = self.trace(envs, number)
        else:
            again = first
        habits.episodes_vary = other != first or self._copies_differ(envs, first[-1])
        habits.obeys_seed = self.agree(first, again or first)

    def _copies_differ(self, envs: EnvBatch, returns: Mapping[Name, Sequence[float]]) -> bool:
        """Returns whether any parallel environment has different returns from the first one."""
        if envs.size == 1:
            return False
        rng = generator(self.plan.seed, Stream.EVALUATION)
        envs.reset([self.plan.seed_of(0)] * envs.size)
        played = play_episodes(envs, envs.size, self.players, rng, self.plan.cap, lambda: None)
        others = [copy for copy in range(1, envs.size) if copy not in played.failed]
        return any(
            own[x] != returns[name][0] for name, own in played.returns.items() for x in others
        )

    def _beginning(self, envs: EnvBatch, number: int) -> Trace:
        envs.reset([self.plan.seed_of(number)])
        return [_shown(envs)]

    def in_a_new_copy(self) -> Trace:
        self.task.environment.close()
        with closing(self.open(1)) as envs:
            return next(filter(None, map(partial(self.trace, envs), range(_MOST_TRIALS))), [])

    def trace(self, envs: EnvBatch, number: int) -> Trace:
        """Plays one episode. The result is empty if the environment has failed."""
        seen: Trace = []
        before, rng = envs.failures, generator(self.plan.seed, Stream.EVALUATION)
        envs.reset([self.plan.seed_of(number + copy) for copy in range(envs.size)])
        played = play_episodes(
            envs, 1, self.players, rng, self.plan.cap, lambda: seen.append(_shown(envs))
        )
        return [*seen, played.returns] if envs.failures == before else []
