"""An agent's environments: the copies that it trains in, and those that it is evaluated in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tenon.envs.batch import EnvBatch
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
        self._has_borrowed = False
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
            if is_scarce:
                self.close()
        with closing(other):
            if self.batch and other.shares_a_copy_with(self.own):
                self._lend_training_environment()
            yield other

    def require_one_apart(self, given: Any) -> None:
        """For evaluation during training, which is to leave the training's episodes alone."""
        other = self.own if given is None else _environment_of(given)
        is_shared = not other.can_be_copied and other.shares_a_copy_with(self.own)
        if is_shared and other.has_a_simulator and self._run.trainer.online:
            raise TenonError(
                "Evaluating in the training environment would cut its episodes short, and it can't "
                "be copied. Pass another as evaluate_env, or make the agent with an id, class or "
                "function."
            )
        with self.for_evaluation(given) as environment:
            if not environment.has_a_simulator:
                raise TenonError("There is no simulator to evaluate in. Pass one as evaluate_env.")
            environment.require_fit(self._run.seating.specs(training=False))

    def close(self) -> None:
        if self._environment is not None and self._environment.can_be_copied:
            self._leave_training()
            self._environment.close()
        if self._twin is not None:
            self._twin.close()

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
