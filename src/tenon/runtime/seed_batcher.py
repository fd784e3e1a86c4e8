"""Batches the same call from several runs into one `vmap` call, to keep an accelerator busy.

Each run has its own thread and behaves as if it were alone, so it saves, resumes and fails through
the usual code. The last run to reach a call executes it for all the runs.
"""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tenon.runtime.programs import program

_BATCHER: ContextVar["SeedBatcher | None"] = ContextVar("batcher", default=None)


class _Call(NamedTuple):
    function: Any
    static: Hashable
    kind: Hashable
    """A key that is equal for calls whose `static` arguments are interchangeable."""
    arguments: tuple[Any, ...]
    result: Future[Any]


class SeedBatcher:
    """Batches the calls of runs that differ only in their seeds."""

    def __init__(self, runs: int) -> None:
        self._runs, self._lock = runs, threading.Lock()
        self._waiting: dict[int, _Call] = {}
        self._member = threading.local()

    @contextmanager
    def joined(self, number: int) -> Iterator[None]:
        """Adds the current thread's run to the batcher for the length of the block.

        Each run must enter this once, with a unique number, because the other runs wait for it.
        """
        token, self._member.number = _BATCHER.set(self), number
        try:
            yield
        finally:
            _BATCHER.reset(token)
            with self._lock:
                self._runs -= 1
                self._call_if_all_are_here()

    def call(self, function: Any, static: Hashable, kind: Hashable, *arguments: Any) -> Any:
        """Returns `function(static, *arguments)`, computed together with the other runs' calls."""
        call = _Call(function, static, kind, arguments, Future())
        with self._lock:
            self._waiting[self._member.number] = call
            self._call_if_all_are_here()
        return call.result.result()

    def _call_if_all_are_here(self) -> None:
        if len(self._waiting) < self._runs:
            return
        # Runs that have resumed at different steps may be at different calls.
        alike: dict[Any, list[_Call]] = defaultdict(list)
        for _, call in sorted(self._waiting.items()):
            leaves, structure = jax.tree.flatten(call.arguments)
            alike[call.function, call.kind, structure, tuple(map(jnp.shape, leaves))].append(call)
        self._waiting = {}
        for calls in alike.values():
            try:
                results = _mapped(calls[0].function, calls[0].static, [x.arguments for x in calls])
            except Exception as error:
                for call in calls:
                    call.result.set_exception(error)
            else:
                for call, result in zip(calls, results, strict=True):
                    call.result.set_result(result)


def joined_batcher() -> SeedBatcher | None:
    return _BATCHER.get()


@partial(program, static_argnums=(0, 1))
def _mapped(function: Any, static: Hashable, by_run: list[tuple[Any, ...]]) -> list[Any]:
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *by_run)
    results = jax.vmap(partial(function, static))(*stacked)
    return [jax.tree.map(itemgetter(run), results) for run in range(len(by_run))]
