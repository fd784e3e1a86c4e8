"""The workers that step a shard, either in this process or in another that it starts."""

import pickle
import signal
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle

from tenon.envs.workers.channel import Channel, message_counts
from tenon.envs.workers.shard import Answer, Build, CopyError, Shard, close_all, trace_of
from tenon.errors import TenonError, TenonWarning, warn
from tenon.processes import SPAWN, Child

_SECONDS_TO_CLOSE = 5.0


class WorkerLostError(TenonError):
    """Raised when a worker has died, or was stopped for taking too long."""


class Worker(ABC):
    is_remote = True

    def __init__(self, copies: range) -> None:
        self.copies = copies

    @abstractmethod
    def ask(self, method: str, arguments: Mapping[int, Any]) -> None: ...

    @abstractmethod
    def answer(self) -> Answer[Any]: ...

    @abstractmethod
    def close(self) -> None: ...

    def invoke(self, call: Any) -> list[Any]:
        self.ask("invoke", dict.fromkeys(self.copies, call))
        return list(self.answer().reply or ())

    def await_start(self) -> None:
        """Waits until the worker has created its environments."""
        self.answer()


class LocalWorker(Worker):
    is_remote = False

    def __init__(self, shard: Shard[Any], copies: range) -> None:
        super().__init__(copies)
        self.shard = shard

    def ask(self, method: str, arguments: Mapping[int, Any]) -> None:
        self._method, self._arguments = method, arguments

    def answer(self) -> Answer[Any]:
        return self.shard.call(self._method, self._arguments)

    def close(self) -> None:
        close_all(list(self.shard.envs.values()))


class Report(NamedTuple):
    reply: Any
    error: Exception | None
    warnings: list[str]


class WorkerService:
    """The code that runs in a worker. It returns errors with their tracebacks as text.

    A traceback object can't be sent to another process.
    """

    def __init__(self) -> None:
        self._shard: Shard[Any] | None = None
        self._warnings: list[str] = []
        show = warnings.showwarning

        def pass_on(message: Any, category: type[Warning], *rest: Any, **more: Any) -> None:
            if category is TenonWarning:
                self._warnings.append(str(message))
            else:
                show(message, category, *rest, **more)

        warnings.showwarning = pass_on

    def serve(self, method: str, arguments: Any) -> Report:
        reply, failure = None, None
        try:
            if method == "build":
                build, copies = pickle.loads(arguments)
                self._shard = build(copies)
            else:
                assert self._shard is not None
                reply = self._shard.call(method, arguments)
        except Exception as error:
            failure = _portable(error)
        said, self._warnings = self._warnings, []
        return Report(reply, failure, said)

    def close(self) -> None:
        close_all(list(self._shard.envs.values()) if self._shard else [])


def _portable(error: Exception) -> Exception:
    if isinstance(error, CopyError):
        return CopyError(error.copy, error.text + trace_of(error), error.is_failure)
    return TenonError(f"{error}{trace_of(error)}")


class RemoteWorker(Worker):
    def __init__(self, number: int, copies: range, timeout: float | None) -> None:
        super().__init__(copies)
        self._number, self._timeout = number, timeout
        self._deadline: float | None = None
        self._is_busy = False

    def build(self, build: Build[Any]) -> None:
        try:
            recipe = cloudpickle.dumps((build, self.copies))
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise TenonError(
                f"The environment can't be sent to a worker: {error}. Have it make such things in "
                "its own __init__, name it as FILE.py:Name, or pass workers=0."
            ) from error
        self._is_busy = True
        self._send("build", recipe)

    def ask(self, method: str, arguments: Mapping[int, Any]) -> None:
        self._is_busy, self._deadline = True, self._timeout and time.monotonic() + self._timeout
        self._send(method, arguments)

    def answer(self) -> Answer[Any]:
        while (report := self._receive(0.1)) is None:
            if self._deadline is not None and time.monotonic() > self._deadline:
                raise self._failure(
                    f"gave no answer within step_timeout={self._timeout:g} seconds, and was ended",
                    "Find what the environment waits for, or raise step_timeout.",
                )
        self._is_busy = False
        for message in report.warnings:
            warn(message)
        if isinstance(error := report.error, CopyError):
            text = f", in worker {self._number}{_comma(error.text)}"
            raise CopyError(error.copy, text, error.is_failure)
        if error is not None:
            raise TenonError(f"Worker {self._number} failed: {error}")
        return report.reply

    @abstractmethod
    def _send(self, method: str, arguments: Any) -> None: ...

    @abstractmethod
    def _receive(self, seconds: float) -> Report | None:
        """Returns the report, or None after `seconds`. Raises a TenonError if the worker died."""

    def _failure(self, what: str, remedy: str) -> TenonError:
        first, last = self.copies[0], self.copies[-1]
        held = f"environment {first}" if first == last else f"environments {first} to {last}"
        return WorkerLostError(f"Worker {self._number}, which had {held}, {what}. {remedy}")


def _comma(text: str) -> str:
    return text if text.startswith(":") else f",{text}"


class ProcessWorker(RemoteWorker):
    """A worker process on this machine. Arrays in its replies come through shared memory."""

    def __init__(self, number: int, copies: range, timeout: float | None, room: int) -> None:
        super().__init__(number, copies, timeout)
        block = SPAWN.RawArray("B", room * len(copies))
        self._memory = memoryview(block).cast("B")
        self._child = Child(_work, block, counts := message_counts())
        self._channel = Channel(self._child.connection, counts, is_parent=True)

    def _send(self, method: str, arguments: Any) -> None:
        try:
            self._channel.send(pickle.dumps((method, arguments)))
        except ConnectionError:
            raise self._gone() from None

    def _receive(self, seconds: float) -> Report | None:
        try:
            if (received := self._channel.receive(seconds)) is None:
                if not self._child.is_alive:
                    raise EOFError
                return None
        except (EOFError, ConnectionError):
            raise self._gone() from None
        message, stretches = pickle.loads(received)
        return pickle.loads(message, buffers=[bytearray(self._memory[a:b]) for a, b in stretches])

    def _gone(self) -> TenonError:
        return self._failure(
            f"ended with {self._child.how_it_ended()}",
            "Look for a crash or an exit in the environment, or for a lack of memory. With "
            "workers=0 it can be debugged in this process.",
        )

    def close(self) -> None:
        self._child.stop(0.5 if self._is_busy else _SECONDS_TO_CLOSE)


def _work(connection: Any, block: Any, counts: Any) -> None:
    # Ignore SIGTERM: a scheduler signals the whole group, and the parent needs its workers until it
    # has saved. A handler is used because a simulator's subprocess would inherit SIG_IGN.
    signal.signal(signal.SIGTERM, lambda *_: None)
    service, memory = WorkerService(), memoryview(block).cast("B")
    channel = Channel(connection, counts, is_parent=False)
    stretches: list[tuple[int, int]] = []

    def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
        raw, start = buffer.raw(), stretches[-1][1] if stretches else 0
        if start + raw.nbytes > len(memory):
            return True
        memory[start : start + raw.nbytes] = raw
        stretches.append((start, start + raw.nbytes))
        return False

    try:
        while True:
            report = service.serve(*pickle.loads(channel.receive() or b""))
            stretches.clear()
            message = pickle.dumps(report, 5, buffer_callback=stays_in_message)
            channel.send(pickle.dumps((message, stretches)))
    finally:
        service.close()
