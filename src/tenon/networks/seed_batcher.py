"""Making the same call of several runs as one, mapped over the runs, which fills an accelerator.

Each run goes on in a thread of its own, as if it were alone, so it saves, resumes and fails by the
usual code. The last to arrive at a call makes it for all.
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

from tenon.networks.programs import program

_BATCHER: ContextVar["SeedBatcher | None"] = ContextVar("batcher", default=None)


class _Call(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]
    result: Future[Any]


class SeedBatcher:
    """For runs that differ only in their seeds."""

    def __init__(self, runs: int) -> None:
        self._runs, self._lock = runs, threading.Lock()
        self._waiting: dict[int, _Call] = {}
        self._static: Hashable = None
        """One run's serves all, though each has made its own environment."""
        self._member = threading.local()

    @contextmanager
    def joined(self, number: int) -> Iterator[None]:
        """Each run must do this once, with a number of its own, since the others wait for it."""
        token, self._member.number = _BATCHER.set(self), number
        try:
            yield
        finally:
            _BATCHER.reset(token)
            with self._lock:
                self._runs -= 1
                self._call_if_all_are_here()

    def call(self, function: Any, static: Hashable, arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            self._static = self._static or static
            self._waiting[self._member.number] = call = _Call(function, arguments, Future())
            self._call_if_all_are_here()
        return call.result.result()

    def _call_if_all_are_here(self) -> None:
        if len(self._waiting) < self._runs:
            return
        # Runs that have resumed at different steps may be at different calls.
        alike: dict[Any, list[_Call]] = defaultdict(list)
        for _, call in sorted(self._waiting.items()):
            leaves, structure = jax.tree.flatten(call.arguments)
            alike[call.function, structure, tuple(map(jnp.shape, leaves))].append(call)
        self._waiting = {}
        for calls in alike.values():
            try:
                results = _mapped(calls[0].function, self._static, [x.arguments for x in calls])
            except Exception as error:
                for call in calls:
                    call.result.set_exception(error)
            else:
                for call, result in zip(calls, results, strict=True):
                    call.result.set_result(result)


def is_batched() -> bool:
    return _BATCHER.get() is not None


def with_other_seeds(function: Any, static: Hashable, *arguments: Any) -> Any:
    """Calls a `program`, together with the other runs if this thread has joined any."""
    if (batcher := _BATCHER.get()) is None:
        return function(static, *arguments)
    return batcher.call(function.__wrapped__, static, arguments)


@partial(program, static_argnums=(0, 1))
def _mapped(function: Any, static: Hashable, by_run: list[tuple[Any, ...]]) -> list[Any]:
    stacked = jax.tree.map(lambda *each: jnp.stack(each), *by_run)
    results = jax.vmap(partial(function, static))(*stacked)
    return [jax.tree.map(itemgetter(run), results) for run in range(len(by_run))]
