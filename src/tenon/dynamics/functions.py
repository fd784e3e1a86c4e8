"""Runs a user's function of `(row, after)` in a compiled simulation, and gives it a gradient."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.datasets.held_out import evenly
from tenon.dynamics.columns import Columns, UnknownColumnError
from tenon.dynamics.rows import Rows
from tenon.dynamics.tracing import Traced, unwrapped
from tenon.errors import TenonError, brief, fault, warn

_SAMPLE = 512
_REACHES = {1.0: 1.0, 4.0: 1 / 8, 16.0: 1 / 64}
"""For a function that only jumps, the weight of each wider difference, which sees further."""


class Transitions(NamedTuple):
    """Steps, as the values of all columns. `after` holds the action *before* the step's own."""

    row: Any
    after: Any

    @classmethod
    def at(cls, rows: Rows, steps: np.ndarray, observed: int) -> "Transitions":
        before = rows.values[np.maximum(steps - 1, rows.first[steps]), observed:]
        return cls(rows.values[steps], np.hstack([rows.values[steps + 1, :observed], before]))

    @classmethod
    def sample(cls, rows: Rows, columns: Columns) -> "Transitions":
        return cls.at(rows, evenly(rows.steps, _SAMPLE), columns.observed)


class _Named(Mapping[str, Any]):
    def __init__(self, columns: Columns, read: Callable[[str], Any]) -> None:
        self._columns, self._read = columns, read

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._columns.places

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns.names)

    def __len__(self) -> int:
        return len(self._columns)


class Function:
    """A reward, a cost or a termination.

    Its gradient is a central difference over about the readings' noise, so that a comparison has
    one too. A function that JAX can't trace is called back in Python, which is slower.
    """

    def __init__(
        self, name: str, function: Any, columns: Columns, sample: Transitions, widths: np.ndarray
    ) -> None:
        """`widths` has each column's step for the differences, or 0 if it needs no gradient."""
        if not callable(function):
            raise TenonError(f"{name} is {brief(function)}. Pass a function of (row, after).")
        self.name, self._function, self._columns = name, function, columns
        self._sample, self._widths = sample, np.tile(widths, 2)
        self.reads: set[int] = set()
        """The columns that it reads, counting through `row` and then `after`."""
        self._shifts_actions = False
        self.on_the_host(sample)
        # The next action isn't known yet, so such a function gets each action one step later.
        self._shifts_actions = bool(self.reads & set((columns.actions + len(columns)).tolist()))
        self._expected = self.on_the_host(sample)
        if not np.isfinite(self._expected).all():
            raise TenonError(f"{name} isn't finite in some of the log's rows. Have it be in all.")
        alone = self.on_the_host(Transitions(*(x[1::2] for x in sample)))
        if not np.allclose(alone, self._expected[1::2], 1e-4, 1e-6 * np.ptp(self._expected)):
            raise UnusableFunctionError(
                f"{name} gives a step another value among other steps. A model asks about one step "
                "at a time, so compute it from that step's row and after alone."
            )

    @classmethod
    def tried(cls, name: str, function: Any, rows: Rows, columns: Columns) -> "Function":
        """Returns the function without a gradient. It raises if the function fails on the log."""
        return cls(
            name, function, columns, Transitions.sample(rows, columns), np.zeros(len(columns))
        )

    def on_the_host(self, steps: Transitions) -> np.ndarray:
        return self._of_numpy(self._joined(steps, np))

    def __call__(self, step: Transitions) -> Array:
        return self._smoothed(self._joined(step, jnp))

    def prepare(self) -> None:
        """Finds out how JAX can run it. That can't be done while JAX is tracing."""
        if "_of_jax" not in vars(self) and self._of_jax == self._called_back:
            warn(
                f"JAX can't trace {self.name}, so it is called in Python at every step, which is "
                "several times slower. Write it with NumPy's own functions, such as np.where."
            )

    def _joined(self, steps: Transitions, xp: Any) -> Any:
        (row, after), size = steps, self._columns.observed
        if not self._shifts_actions:
            return xp.concatenate([row, after], axis=-1)
        parts = row[..., :size], after[..., size:], after[..., :size], row[..., size:]
        return xp.concatenate(parts, axis=-1)

    def _applied(self, both: Any, wrap: Callable[[Any, list[str]], Any]) -> Any:
        columns = self._columns

        def read(first: int, name: str) -> Any:
            places = first + columns.find(name, f"{self.name} reads")
            self.reads.update(places.ravel().tolist())
            own = columns.names[places.flat[0] - first]
            return wrap(
                both[:, places], columns.table.choices.get(own, []) if columns.table else []
            )

        return self._function(*(_Named(columns, partial(read, x)) for x in (0, len(columns))))

    def _of_numpy(self, both: np.ndarray) -> np.ndarray:
        rows = np.asarray(both, float).reshape(-1, both.shape[-1])
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self._applied(rows, _with_words), float)
            return np.broadcast_to(values.ravel(), len(rows)).reshape(both.shape[:-1])
        except UnknownColumnError as error:
            raise UnusableFunctionError(str(error)) from None
        except (TypeError, ValueError, IndexError) as error:
            raise TenonError(
                f"{self.name} raised {type(error).__name__}: {fault(error)}\nIt gets (row, after), "
                "whose entries are arrays with many steps, and returns a number for each. Use "
                "NumPy's functions on them, such as np.maximum and np.where."
            ) from error

    def _traced(self, wrap: Any, both: Array) -> Array:
        with jax.numpy_rank_promotion("allow"), warnings.catch_warnings(action="ignore"):
            return jnp.reshape(unwrapped(self._applied(both[None], wrap)), ()).astype(np.float32)

    def _called_back(self, both: Array) -> Array:
        result = jax.ShapeDtypeStruct((), np.float32)
        return jax.pure_callback(
            lambda x: np.float32(self._of_numpy(x)), result, both, vmap_method="expand_dims"
        )

    @cached_property
    def _of_jax(self) -> Callable[[Array], Array]:
        both, tolerance = self._joined(self._sample, np), 1e-3 * np.ptp(self._expected) + 1e-6
        for wrap in (Traced, lambda array, _: array):
            # Whatever goes wrong, NumPy has already run the function, and can go on doing so.
            with suppress(Exception):
                values = jax.jit(jax.vmap(traced := partial(self._traced, wrap)))(both)
                if np.isclose(values, self._expected, 1e-3, tolerance).mean() > 0.99:
                    return traced
        return self._called_back

    @cached_property
    def _smoothed(self) -> Callable[[Array], Array]:
        function = self._of_jax
        moved = np.array([x for x in sorted(self.reads) if self._widths[x]], int)
        nudges = np.diag(self._widths)[moved]
        both = self._joined(self._sample, np)
        nudged = self._of_numpy(both[:, None] + 1e-3 * nudges)
        only_jumps = (nudged != self._expected[:, None]).sum() < 0.01 * len(both)
        reaches = _REACHES if only_jumps else {1.0: 1.0}
        offsets = np.array([sign * x * nudges for x in reaches for sign in (1, -1)])
        weights = np.array([sign * y / x / 2 for x, y in reaches.items() for sign in (1, -1)], "f")

        @jax.custom_jvp
        def smoothed(both: Array) -> Array:
            return function(both)

        @smoothed.defjvp
        def slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
            (both,), (tangent,) = primals, tangents
            around = jax.vmap(jax.vmap(function))(both[None, None] + offsets.astype(both.dtype))
            slopes = weights @ jnp.nan_to_num(around, posinf=0, neginf=0) / self._widths[moved]
            return function(both), (slopes @ tangent[moved]).astype(np.float32)

        return smoothed


class UnusableFunctionError(TenonError):
    """A function works on the log's table, but not on a model's steps."""


def _with_words(values: np.ndarray, words: list[str]) -> np.ndarray:
    if not words:
        return values
    from tenon.datasets.tables.functions import Coded

    coded = values.view(Coded)
    coded.words = words
    return coded
