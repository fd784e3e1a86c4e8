"""Divides parallel environments among processes. Results don't depend on the division."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Generic, NamedTuple

from tenon.envs.workers import cluster
from tenon.envs.workers.restarting import RestartingWorker
from tenon.envs.workers.shard import Answer, Build, CopyError, R, Shard
from tenon.envs.workers.worker import LocalWorker, ProcessWorker, RemoteWorker, Worker
from tenon.errors import TenonError
from tenon.processes import cores

# The seconds per step that workers must save. Messages to and from them cost about half of this.
_LEAST_SECONDS_SAVED = 3e-4
_STEPS_TO_TELL_FAST = 32
_SECONDS_BEFORE_WORKERS = 0.5
# Workers replay all steps so far, so after this many seconds of steps the timing stops early.
_PLAINLY_SLOW = 2.0


class WorkerOptions(NamedTuple):
    workers: int | None = 0
    """The number of worker processes. With None, the pool decides by timing its first steps."""
    ray: str | None = None
    timeout: float | None = None
    failure_rate: float | None = None
    may_crash: bool = False
    """Whether the simulator is native code, which the training process then leaves to workers."""

    @property
    def is_asked_for(self) -> bool:
        return bool(self.workers or self.ray or self.timeout)

    def checked(self, copies: int) -> "WorkerOptions":
        """Validates the options, and fills in the number of workers if some are required."""
        for name, value in (("ray", self.ray), ("step_timeout", self.timeout)):
            if value and self.workers == 0:
                raise TenonError(f"{name} needs workers, and workers is 0. Leave one of them out.")
        if self.workers and self.workers > copies:
            raise TenonError(
                f"workers={self.workers} is more than the {copies} environments. Lower it, or "
                "raise num_envs."
            )
        if self.workers or not self.is_asked_for:
            return self
        most = cluster.cores_of(self.ray) if self.ray else cores()
        return self._replace(workers=min(most, copies))


NO_WORKERS = WorkerOptions()


class ShardFactory(NamedTuple, Generic[R]):
    """The functions that create a pool's shards."""

    kind: type[Shard[R]]
    existing: Build[R]
    """Builds a shard from environments that the caller owns and closes."""
    new: Build[R]
    release: Callable[[], None]
    """Tells the owner that the existing environments are no longer needed."""
    bytes_per_copy: int


class WorkerPool(Generic[R]):
    """A pool that steps environments in this process, in worker processes, or in both.

    If the number of workers isn't set, the pool starts without any and times its first steps. If
    those are slow, it starts workers and has them replay every call so far. They take over only if
    their replies are identical.
    """

    def __init__(self, factory: ShardFactory[R], size: int, worker_options: WorkerOptions) -> None:
        self._factory, self._size = factory, size
        self._worker_options = worker_options.checked(size)
        self._workers: list[Worker] = []
        self._alone = None if self._worker_options.workers else factory.existing(range(size))
        self._spare = min(cores(), size) - 1 if self._worker_options.workers is None else 0
        self._calls: list[tuple[str, Mapping[int, Any], object]] = []
        self._step_times: list[float] = []

    @property
    def workers(self) -> int:
        return sum(worker.is_remote for worker in self._workers)

    @property
    def exposed_envs(self) -> list[Any]:
        """The environments that the user's own code may also hold."""
        return [] if self._alone is None else list(self._alone.envs.values())

    def call(self, method: str, arguments: Mapping[int, Any]) -> Answer[R]:
        if self._alone is None:
            return self._together(method, arguments)
        if self._spare:
            return self._on_trial(method, arguments)
        return self._alone.call(method, arguments)

    def invoke(self, call: Any) -> list[Any]:
        """Makes a `Call` and returns each shard's outcome. Later workers replay it themselves."""
        if self._alone is not None:
            # Before the first step, earlier resets needn't be replayed: episodes restart anyway.
            self._calls = self._calls if self._step_times else []
            return self._alone.invoke(dict.fromkeys(range(self._size), call))
        if not self._workers:
            self._start_workers()
        return [x for worker in self._workers for x in worker.invoke(call)]

    def close(self) -> None:
        """Stops the workers. The next call restarts them, and must reset all environments."""
        workers, self._workers = self._workers, []
        for worker in reversed(workers):
            worker.close()

    def _together(self, method: str, arguments: Mapping[int, Any]) -> Answer[R]:
        try:
            if not self._workers:
                if self._alone is None:
                    self._factory.release()
                self._start_workers()
            for worker in self._workers:
                worker.ask(method, {x: arguments[x] for x in worker.copies if x in arguments})
            replies, failures = zip(*[worker.answer() for worker in self._workers], strict=True)
            merged = self._factory.kind.merged(replies) if all(replies) else None
            return Answer(merged, list(itertools.chain(*failures)))
        except BaseException:
            self.close()
            raise

    def _start_workers(self) -> None:
        (workers, ray, timeout, failure_rate, may_crash), size = self._worker_options, self._size
        assert workers
        # This process takes no shard with a timeout, since it can't interrupt its own step, or with
        # a cluster, which is meant to take the work.
        parent_works = not (timeout or ray or may_crash or workers == size)
        count = workers + parent_works
        edges = [size * index // count for index in range(count + 1)]
        shards = list(itertools.starmap(range, itertools.pairwise(edges)))
        for number, copies in enumerate(shards[parent_works:]):
            start = partial(self._new_worker, number, copies)
            self._workers.append(RestartingWorker(start(), start) if failure_rate else start())
        starting = list(self._workers)
        if parent_works:
            self._workers.insert(0, LocalWorker(self._factory.new(shards[0]), shards[0]))
        for each in starting:
            each.await_start()

    def _new_worker(self, number: int, copies: range) -> RemoteWorker:
        (_, ray, timeout, *_), factory = self._worker_options, self._factory
        worker = (
            cluster.ClusterWorker(number, copies, timeout, ray)
            if ray
            else ProcessWorker(number, copies, timeout, factory.bytes_per_copy)
        )
        try:
            worker.build(factory.new)
        except BaseException:
            worker.close()
            raise
        return worker

    def _on_trial(self, method: str, arguments: Mapping[int, Any]) -> Answer[R]:
        # A failed call ends the trial. Actions are copied, since an environment may modify them.
        spare, self._spare, kept = self._spare, 0, deepcopy(arguments)
        began = time.perf_counter()
        assert self._alone is not None
        answer = self._alone.call(method, arguments)
        if answer.failures:
            return answer
        if method == "step":
            self._step_times.append(time.perf_counter() - began)
        self._calls.append((method, kept, self._digest(answer)))

        times, still_ours = self._step_times, math.ceil(self._size / (spare + 1)) / self._size
        is_known = len(times) > 2 or sum(times) > _PLAINLY_SLOW
        is_slow = is_known and statistics.median(times) * (1 - still_ours) > _LEAST_SECONDS_SAVED
        if is_slow and sum(times) > _SECONDS_BEFORE_WORKERS:
            self._hand_over(spare)
        elif is_slow or len(times) < _STEPS_TO_TELL_FAST:
            self._spare = spare
        if not self._spare:
            self._calls = []
        return answer

    def _digest(self, answer: Answer[R]) -> object:
        return answer.failures or (answer.reply and self._factory.kind.digest(answer.reply))

    def _hand_over(self, workers: int) -> None:
        self._worker_options = self._worker_options._replace(workers=workers)
        try:
            agree = all(self._digest(self._together(a, b)) == was for a, b, was in self._calls)
        except (TenonError, CopyError, OSError):
            # The user didn't ask for workers, and the run works without them.
            agree = False
        if agree:
            self._alone = None
            self._factory.release()
        else:
            self.close()
