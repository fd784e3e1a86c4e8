"""Running the compiled programs of several runs as one, mapped over the runs.

Each run goes on as if it were alone, in a thread of its own. When all have come to a program, the
last to arrive runs it for all. So they save, resume and fail one by one, by the usual code.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Program = Callable[..., Any]
"""A pure function of the environment's rules, and then of trees of arrays."""


class _Call(NamedTuple):
    program: Program
    functions: Hashable
    arguments: tuple[Any, ...]
    result: Future[Any]


class Convoy:
    """Runs in one environment.

    `side_by_side` makes each operation work on all runs at once, which fills an accelerator. On a
    CPU, a batch of small matrix products is slower than a loop over the runs.
    """

    def __init__(self, size: int, side_by_side: bool) -> None:
        self._size, self._side_by_side = size, side_by_side
        self._waiting: list[_Call] = []
        self._lock = threading.Lock()
        self._functions: Hashable = None

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Each of the `size` runs must do this once, since the others wait for it."""
        token = _CONVOY.set(self)
        try:
            yield
        finally:
            _CONVOY.reset(token)
            with self._lock:
                self._size -= 1
                self._go_if_all_are_here()

    def _submit(self, call: _Call) -> Any:
        with self._lock:
            self._functions = self._functions or call.functions
            self._waiting.append(call)
            self._go_if_all_are_here()
        return call.result.result()

    def _go_if_all_are_here(self) -> None:
        if len(self._waiting) < self._size:
            return
        # Runs that have resumed at different steps may be at different programs.
        alike: dict[Any, list[_Call]] = defaultdict(list)
        for call in self._waiting:
            leaves, structure = jax.tree.flatten(call.arguments)
            alike[call.program, structure, tuple(leaf.shape for leaf in leaves)].append(call)
        self._waiting = []
        for calls in alike.values():
            try:
                by_run = [call.arguments for call in calls]
                results = _mapped(calls[0].program, self._functions, self._side_by_side, by_run)
            except Exception as error:
                for call in calls:
                    call.result.set_exception(error)
            else:
                for call, result in zip(calls, results, strict=True):
                    call.result.set_result(result)


_CONVOY: ContextVar[Convoy | None] = ContextVar("convoy", default=None)


def launch(program: Program, functions: Hashable, *arguments: Any) -> Any:
    if (convoy := _CONVOY.get()) is None:
        return _alone(program, functions, arguments)
    return convoy._submit(_Call(program, functions, arguments, Future()))


@partial(jax.jit, static_argnums=(0, 1))
def _alone(program: Program, functions: Hashable, arguments: tuple[Any, ...]) -> Any:
    return program(functions, *arguments)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _mapped(
    program: Program, functions: Hashable, side_by_side: bool, by_run: list[tuple[Any, ...]]
) -> list[Any]:
    def one(arguments: tuple[Any, ...]) -> Any:
        return program(functions, *arguments)

    stacked = jax.tree.map(lambda *x: jnp.stack(x), *by_run)
    results = jax.vmap(one)(stacked) if side_by_side else jax.lax.map(one, stacked)
    return [jax.tree.map(itemgetter(run), results) for run in range(len(by_run))]
