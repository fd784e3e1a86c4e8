"""An agent's environments: the copies that it trains in, and those that it is evaluated in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tenon.envs.batch import EnvBatch, PooledBatch
from tenon.envs.calls import Call
from tenon.envs.environment import Environment
from tenon.envs.workers.pool import WorkerOptions
from tenon.errors import TenonError, warn
from tenon.spaces.declared import Spaces
from tenon.training import loop
from tenon.training.env_record import EnvRecord
from tenon.training.run import Run


class Environments:
    """Each is made when it is first needed. It is also a learner's `Task`."""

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
        self._has_borrowed, self._lost_calls = False, run.env_record.calls
        self.batch: EnvBatch | None = None
        """The training copies, while they are open."""

    @property
    def own(self) -> Environment:
        if self._environment is None:
            record, seat = self._run.env_record, self._run.seating.seats[0]
            self._environment = (
                record.remake(wrappers=self.wrappers)
                if record.has_a_simulator
                else Environment(Spaces(*seat.interface.spaces))
            )
        return self._environment

    @property
    def worker_options(self) -> WorkerOptions:
        return loop.worker_options(self._run, self._workers)

    def time_limit(self) -> int | None:
        return self.own.time_limit()

    def method(self, name: str) -> Callable[..., Any] | None:
        return self.own.method(name)

    def for_training(self) -> EnvBatch | None:
        """None if there is no simulator."""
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
            # The same dictionary, because the environments go on finding origins as agents join.
            run.seating.mask_origins, self.batch = batch.mask_origins, batch
        return self.batch

    @contextmanager
    def for_evaluation(self, given: Any) -> Iterator[Environment]:
        # A simulator that allows one instance may not even say so, if its state is global.
        is_scarce = self._run.num_envs == 1
        if given is None and (own := self.own).can_be_copied:
            self.say_of_lost_calls()
            if is_scarce and own.steps_single_copies:
                self._leave_training()
                yield own
            else:
                self._twin = self._twin or own.twin()
                yield self._twin
            return
        other = self.own if given is None else _environment_of(given)
        if other.can_be_copied and self._run.env_record.is_named(other.name):
            self._run.env_record.complete(other, self.wrappers)
            other.calls = self._environment.calls if self._environment else other.calls
            if is_scarce:
                self.close()
        with closing(other):
            if self.batch and other.shares_a_copy_with(self.own):
                self._lend_training_environment()
            yield other

    def apart(self, given: Any) -> Any:
        """Where to evaluate during training, which is to leave the training's episodes alone."""
        if isinstance(given, str):
            # Text can't bring wrappers of its own.
            given = Environment(given, None, self.wrappers)
        other = self.own if given is None else _environment_of(given)
        is_shared = not other.can_be_copied and other.shares_a_copy_with(self.own)
        if is_shared and other.has_a_simulator and self._run.trainer.online:
            raise TenonError(
                "Evaluating in the training environment would cut its episodes short, and it can't "
                "be copied. Pass another as evaluate_env, or make the agent with an id, class or "
                "function."
            )
        is_alike = other.can_be_copied and self._run.env_record.is_named(other.name)
        if is_alike and self._run.num_envs == 1 and not loop.restores_environments(self._run):
            raise TenonError(
                "With num_envs=1 an evaluation closes the training environment, and with "
                "restore_environments off its episode would be lost each time. Pass another "
                "evaluate_env, or leave evaluate_every out."
            )
        with self.for_evaluation(given) as environment:
            if not environment.has_a_simulator:
                raise TenonError("There is no simulator to evaluate in. Pass one as evaluate_env.")
            environment.require_fit(self._run.seating.specs_in(environment.spaces()))
        return given

    def change_to(self, given: Any, kwargs: Any) -> None:
        """Nothing changes if the new environment can't be made, or doesn't fit."""
        run = self._run
        if given is None and not kwargs:
            raise TenonError("set_env needs another env, or env_kwargs to change. Pass one.")
        new = (
            self.own.with_arguments(kwargs)
            if given is None
            else Environment(given, kwargs, self.wrappers)
        )
        if run.num_envs == 1:
            self.close()
        try:
            new.require_fit(run.seating.specs(training=True))
            if not new.steps_single_copies and self.worker_options.is_asked_for:
                new.require_no_workers(self.worker_options)
            if (size := new.fixed_size()) not in (None, run.num_envs):
                raise TenonError(
                    f"The agent trains on {run.num_envs} copies, and env is already made, with "
                    f"{size}. Pass an id, class or function that makes a single environment."
                )
            record = EnvRecord.of(new)
        except BaseException:
            new.close()
            raise
        self._leave_training()
        self.close()
        self._environment, self._twin, self._lost_calls = new, None, []
        run.begin_a_new_task(record)

    def call(self, call: Call) -> list[Any]:
        self._lost_calls = [name for name in self._lost_calls if name != call.name]
        batch, environment = self.for_training(), self.own
        results = (
            batch.invoke(call) if isinstance(batch, PooledBatch) else call.on(environment.first())
        )
        environment.calls.append(call)
        if batch is not None and batch.workers:
            # This process may have a copy of its own, for hindsight. It is made again.
            environment.close()
        self._run.env_record = EnvRecord.of(environment)
        if self._twin is not None:
            self._twin.close()
        if not self._run.trainer.steps + self._run.waiting:
            # So that the first episodes have it too.
            self._run.collector.abandon()
        elif batch is not None:
            batch.set_aside()
        return results

    def close(self) -> None:
        if self._environment is not None and self._environment.can_be_copied:
            self._leave_training()
            self._environment.close()
        if self._twin is not None:
            self._twin.close()

    def say_of_lost_calls(self) -> None:
        if lost := self._lost_calls:
            self._lost_calls = []
            warn(
                f"This agent's environment had call_env with {', '.join(lost)}, and a checkpoint "
                "holds no calls. Make them again, or it is as it was first made."
            )

    def _leave_training(self) -> None:
        """Training comes back to its place in the copies, as it does after loading."""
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
