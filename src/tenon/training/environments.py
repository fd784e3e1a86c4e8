"""An agent's training and evaluation environments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from tenon.envs.batch import EnvBatch, PooledBatch
from tenon.envs.calls import Call, Outcome
from tenon.envs.environment import Environment
from tenon.envs.layers import require_no_running_statistics
from tenon.envs.workers.pool import WorkerOptions
from tenon.errors import TenonError, warn
from tenon.evaluation.task import EvaluationTask
from tenon.spaces.declared import Spaces
from tenon.training import loop
from tenon.training.env_record import EnvRecord
from tenon.training.run import Run


class Environments:
    """Opens an agent's environments on first use. It also serves as the learners' `Task`."""

    def __init__(
        self,
        run: Run,
        environment: Environment | None,
        wrappers: Sequence[Any],
        workers: WorkerOptions,
    ) -> None:
        self._run, self._environment, self.wrappers = run, environment, wrappers
        self._workers = workers
        self._twin: Environment | None = None
        self._has_borrowed = False
        self._saved_calls = run.env_record.calls + run.env_record.log.names
        """The methods called before loading. They are kept until lost calls have been reported."""
        self._terms = environment and environment.terms()
        self.batch: EnvBatch | None = None
        """The parallel training environments, or None while they are closed."""

    @property
    def own(self) -> Environment:
        if self._environment is None:
            record, seat = self._run.env_record, self._run.seating.seats[0]
            self._environment = (
                record.remake(wrappers=self.wrappers)
                if record.has_a_simulator
                else Environment(Spaces(*seat.interface.spaces))
            )
            self._terms = self._environment.terms()
        return self._environment

    @property
    def worker_options(self) -> WorkerOptions:
        return loop.worker_options(self._run, self._workers)

    @property
    def has_a_simulator(self) -> bool:
        return self._run.env_record.has_a_simulator

    def time_limit(self) -> int | None:
        return self.own.time_limit()

    def method(self, name: str) -> Callable[..., Any] | None:
        return self.own.method(name)

    def for_training(self) -> EnvBatch | None:
        """Opens and returns the training environments, or None if there is no simulator."""
        run, environment = self._run, self.own
        if not environment.has_a_simulator:
            environment.require_no_workers(self.worker_options)
            run.env_record = EnvRecord.of(environment)
            loop.prepare(run, environment)
        elif self.batch is None:
            specs = run.seating.specs(training=True)
            batch = environment.open(specs, run.num_envs, self.worker_options)
            try:
                run.env_record = EnvRecord.of(environment)
                for name, spaces in environment.spaces().items():
                    run.seating.seat_of[name].interface.take_bounds_of(spaces.observation)
                loop.begin(run, batch, environment)
            except BaseException:
                batch.close()
                raise
            # The dictionary is shared, because the environments keep finding where masks come from
            # as agents join.
            run.seating.mask_origins, self.batch = batch.mask_origins, batch
        environment.update_methods()
        return self.batch

    @contextmanager
    def for_evaluation(self, given: Any) -> Iterator[EvaluationTask]:
        """Yields the agent's own task, or the one in the given environment."""
        run = self._run
        # A simulator with global state may allow only one instance without reporting an error.
        is_scarce, is_a_device = run.num_envs == 1, not loop.restores_environments(run)
        task = partial(EvaluationTask, worker_options=self.worker_options, is_a_device=is_a_device)
        if given is None and (own := self.own).can_be_copied:
            self.say_of_lost_calls()
            if is_scarce and own.steps_single_copies:
                self._leave_training()
                yield task(own, is_in_training=bool(run.trainer.online and run.pace.steps))
            else:
                self._twin = self._twin or own.twin()
                yield task(self._twin)
            return
        other = self.own if given is None else _environment_of(given)
        if run.env_record.is_of(other):
            run.env_record.complete(other, self.wrappers)
            if is_scarce:
                self.close()
        with closing(other):
            if given is not None:
                run.env_record.check_wrappers_of(other)
            if self.batch and other.shares_a_copy_with(self.own):
                self._lend_training_environment()
            yield task(other)

    def named(self, given: Any) -> Environment | None:
        """Returns the environment that `evaluate_env` stands for, if it is set."""
        # A string can't carry wrappers, so it gets those of the training environment.
        wrappers = self.wrappers if isinstance(given, str) else ()
        return None if given is None else Environment(given, None, wrappers)

    def apart(self, given: Any) -> Any:
        """Returns the environment for evaluation during training, or None for the agent's own.

        It first checks that evaluating there won't disturb the training episodes.
        """
        if not self.own.has_a_simulator:
            self._run.trainer.require_offline_learning()
        given = self.named(given)
        other = given or self.own
        is_shared = not other.can_be_copied and other.shares_a_copy_with(self.own)
        if is_shared and other.has_a_simulator and self._run.trainer.online:
            raise TenonError(
                "Evaluating in the training environment would cut its episodes short, and it can't "
                "be copied. Pass another as evaluate_env, or make the agent with an id, class or "
                "function."
            )
        is_alike = self._run.env_record.is_of(other)
        is_scarce = self._run.num_envs == 1 and self._run.trainer.online
        if is_alike and is_scarce and not loop.restores_environments(self._run):
            raise TenonError(
                "With num_envs=1 an evaluation closes the training environment, and with "
                "restore_environments off its episode would be lost each time. Pass another "
                "evaluate_env, or leave evaluate_every out."
            )
        with self.for_evaluation(given) as task:
            if not (environment := task.environment).has_a_simulator:
                raise TenonError("There is no simulator to evaluate in. Pass one as evaluate_env.")
            environment.require_fit(self._run.seating.specs_in(environment.spaces()))
        return given

    def change_to(self, given: Any, kwargs: Any, before: Callable[[], None]) -> bool:
        """Switches to another task, and returns whether it differs from the current one.

        Nothing changes if the new environment can't be made or doesn't fit the policy. Otherwise
        `before` is called just before the switch.
        """
        run = self._run
        if given is None and not kwargs:
            raise TenonError("set_env needs another env, or env_kwargs to change. Pass one.")
        new = (
            self.own.with_arguments(kwargs)
            if given is None
            else Environment(given, kwargs, self.wrappers)
        )
        if self._environment is None and run.env_record.is_of(new) and run.env_record.registered_id:
            self._environment = self.own
        own = self._environment
        if (terms := new.terms()) == self._terms and own and not own.calls.terms:
            return False
        if run.num_envs == 1:
            self.close()
        try:
            require_no_running_statistics(new.first())
            new.require_fit(run.seating.specs(training=True))
            if not new.steps_single_copies and self.worker_options.is_asked_for:
                new.require_no_workers(self.worker_options)
            if (size := new.fixed_size()) not in (None, run.num_envs):
                raise TenonError(
                    f"The agent trains on {run.num_envs} environments, and env is made, with "
                    f"{size}. Pass an id, class or function that makes a single environment."
                )
            record = EnvRecord.of(new)
            before()
        except BaseException:
            new.close()
            raise
        self._leave_training()
        self.close()
        self._environment, self._terms, self._twin, self._saved_calls = new, terms, None, []
        run.begin_a_new_task(record)
        return True

    def call(self, call: Call) -> list[Any]:
        run, batch, environment = self._run, self.for_training(), self.own
        outcome = Outcome.joined(
            batch.invoke(call)
            if isinstance(batch, PooledBatch)
            else [call.make([environment.first()])]
        )
        terms = environment.calls.terms
        if environment.calls.add(call, outcome):
            self._saved_calls = [name for name in self._saved_calls if name != call.name]
            if self._twin is not None:
                self._twin.close()
            if batch is not None and batch.workers:
                # This process may have its own instance, for hindsight. Closing it makes sure that
                # it is remade.
                environment.close()
            if run.num_envs > 1:
                environment.shorten_calls()
            if terms != environment.calls.terms:
                environment.habits.forget()
            if not run.trainer.steps + run.waiting:
                # Restart the first episodes, so that the call applies to them too.
                run.collector.abandon()
        if batch is not None:
            batch.set_aside()
        return outcome.results

    def close(self) -> None:
        if self._environment is not None and self._environment.can_be_copied:
            self._leave_training()
            self._environment.close()
        if self._twin is not None:
            self._twin.close()

    def say_of_lost_calls(self) -> None:
        saved, self._saved_calls = self._saved_calls, []
        if lost := [name for name in saved if name not in self.own.calls.names]:
            warn(
                f"This agent's environment had call_env with {', '.join(lost)}, which Tenon can't "
                "repeat here: the file lacks the arguments, or this is another environment. Make "
                "the calls again, or it is as it was first made."
            )

    def _leave_training(self) -> None:
        """Closes the training environments. Training later resumes in them as after loading."""
        self._run.collector.leave()
        batch, self.batch = self.batch, None
        if batch is not None:
            batch.close()

    def _lend_training_environment(self) -> None:
        self._run.collector.abandon()
        if self._run.trainer.steps and self._run.trainer.online and not self._has_borrowed:
            self._has_borrowed = True
            warn(
                "Evaluating in the training environment, which can't be copied, so its open "
                "episode is truncated. To avoid that, pass evaluate an env of its own."
            )


def _environment_of(given: Any) -> Environment:
    return given if isinstance(given, Environment) else Environment(given)
