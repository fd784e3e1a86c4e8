"""Restarts a lost worker, so that the loss counts as a failure and doesn't end the run."""

from collections.abc import Callable, Mapping
from typing import Any

from tenon.envs.failures import Failure
from tenon.envs.workers.shard import Answer
from tenon.envs.workers.worker import Worker, WorkerLostError
from tenon.errors import TenonError


class RestartingWorker(Worker):
    """A worker that repeats its last reply after it is lost, until a reset restarts it."""

    def __init__(self, first: Worker, start: Callable[[], Worker]) -> None:
        super().__init__(first.copies)
        self._worker: Worker | None = first
        self._start = start
        self._last = Answer[Any](None)

    def await_start(self) -> None:
        assert self._worker is not None
        self._worker.await_start()

    def invoke(self, call: Any) -> list[Any]:
        if self._worker is None:
            return [call.make([None] * len(self.copies))]
        return self._worker.invoke(call)

    def ask(self, method: str, arguments: Mapping[int, Any]) -> None:
        self._last = Answer(self._last.reply)
        try:
            if self._worker is None and method == "reset":
                self._worker = self._start()
                self._worker.await_start()
                # A reply covers every environment, so the idle ones need an episode too.
                arguments = dict.fromkeys(self.copies, 0) | dict(arguments)
            if self._worker is not None:
                self._worker.ask(method, arguments)
        except TenonError as error:
            self._lose(error)

    def answer(self) -> Answer[Any]:
        try:
            if self._worker is not None:
                self._last = self._worker.answer()
        except WorkerLostError as error:
            self._lose(error)
        return self._last

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def _lose(self, error: TenonError) -> None:
        self.close()
        self._last = Answer(self._last.reply, [Failure(self.copies, f": {error}")])
