"""A head for each kind of action part. Each turns a network's outputs into a distribution."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions import own_distributions
from tenon.distributions.basic import (
    Categorical,
    Distribution,
    Gaussian,
    Ordered,
    Product,
    Squashed,
    stretches,
)
from tenon.distributions.beta import Beta
from tenon.distributions.budgeted import Allowance, Budgeted, unpacked
from tenon.errors import TenonError
from tenon.nn.layers import on_device
from tenon.settings.algorithm import Family
from tenon.settings.code import Code
from tenon.settings.declaring import Auto
from tenon.spaces.actions import ActionSpace, Bounded, Choice, Ordinal, Part, Switch
from tenon.spaces.alternatives import Condition
from tenon.spaces.budget import Loads
from tenon.spaces.items import NO_ITEM, Items

_FIRST_LOG_SPREAD = -0.5
_LOG_SPREADS = (-5.0, 2.0)
_INSIDE = 1 - 1e-6

Rescalings = tuple[tuple[tuple[float, ...], ...], ...]
"""For each change of action bounds, the elements' scales and their shifts."""


class Head(eqx.Module):
    @property
    @abstractmethod
    def size(self) -> int:
        """The number of network outputs that the head uses."""

    @abstractmethod
    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        """Returns the distribution for `outputs`. `mask` is the flat mask of the whole action."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Returns the name of each action part's distribution, for a run's opening summary."""

    @property
    def noise_size(self) -> int:
        shapes = tuple(array.shape for array in jax.tree.leaves(self))
        return _noise_size(jax.tree.structure(self), shapes, self.size)


@functools.lru_cache(maxsize=64)
def _noise_size(structure: Any, shapes: tuple[tuple[int, ...], ...], size: int) -> int:
    head = structure.unflatten(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    outputs = jax.ShapeDtypeStruct((1, size), jnp.float32)
    anything = Allowance(None, jax.ShapeDtypeStruct((1,), jnp.float32))
    return jax.eval_shape(lambda head, *given: head(*given), head, outputs, anything).noise_size


class ChoiceHead(Head):
    options: int = eqx.field(static=True)
    mask_starts: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, part: Choice) -> None:
        self.options = part.options
        self.mask_starts = tuple(part.mask_columns[:, 0].tolist())

    @property
    def size(self) -> int:
        return len(self.mask_starts) * self.options

    def legal(self, mask: Array | None) -> Array | None:
        if mask is None:
            return None
        return mask[:, np.add.outer(self.mask_starts, np.arange(self.options))]

    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        logits = outputs.reshape(len(outputs), -1, self.options)
        return Categorical.from_logits(logits, self.legal(mask))

    def describe(self) -> list[str]:
        return ["categorical"]


class SwitchHead(ChoiceHead):
    def __init__(self, part: Switch) -> None:
        super().__init__(part)

    @property
    def size(self) -> int:
        return len(self.mask_starts)

    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        return Categorical.bernoulli(outputs, self.legal(mask))

    def describe(self) -> list[str]:
        return ["bernoulli"]


def _beta(location: Array, log_spread: Array) -> Beta:
    """Returns a Beta distribution that peaks at tanh(location), and narrows with the spread.

    This makes its parameters behave like those of a squashed Gaussian.
    """
    concentration = jnp.exp(-2 * log_spread)
    return Beta(*(1 + concentration * jax.nn.sigmoid(sign * 2 * location) for sign in (1, -1)))


_FAMILIES: dict[str, Callable[[Array, Array], Distribution]] = {
    "gaussian": functools.partial(Gaussian, limit=1.0),
    "squashed": lambda location, log_spread: Squashed(Gaussian(location, log_spread)),
    "beta": _beta,
}


class ContinuousHead(Head):
    """A head for continuous actions. The network outputs the location, and maybe the spread."""

    log_spread: Array | None
    """The log-spread for all states, or None if the network outputs it. Items share theirs."""
    count: int = eqx.field(static=True)
    family: str = eqx.field(static=True)
    bounded: bool = eqx.field(static=True)
    rescalings: Rescalings = eqx.field(static=True)
    """Maps that keep actions the same after a change of bounds. Each adds an output per element."""

    def __init__(
        self, part: Part, family: str | None, spread_by_state: bool, rescalings: Rescalings = ()
    ) -> None:
        self.count = count = part.count
        self.rescalings = rescalings
        self.log_spread = None if spread_by_state else on_device(np.full(count, _FIRST_LOG_SPREAD))
        self.bounded = isinstance(part, Bounded | Ordinal)
        self.family = family if family and self.bounded else "gaussian"

    @staticmethod
    def output_for(log_spread: np.ndarray) -> np.ndarray:
        """Returns the network output that gives `log_spread`, for a state-dependent spread."""
        low, high = _LOG_SPREADS
        share = np.minimum((log_spread - low) / (high - low), 0.99)
        return np.log(share / (1 - share)) - math.log(-low / high)

    @property
    def size(self) -> int:
        return self.count * (1 + len(self.rescalings) + (self.log_spread is None))

    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        return (_FAMILIES[self.family] if self.bounded else Gaussian)(*self._parameters(outputs))

    def _parameters(self, outputs: Array) -> tuple[Array, Array]:
        low, high = _LOG_SPREADS
        location, *others = jnp.split(outputs, self.size // self.count, axis=-1)
        for (scale, shift), more in zip(self.rescalings, others, strict=False):
            location = self._rescaled(location, *np.array([[scale], [shift]], np.float32)) + more
        if self.log_spread is None:
            free = others[-1]
            # A smooth limit, which keeps a gradient, shifted so that 0 stays 0.
            log_spread = low + (high - low) * jax.nn.sigmoid(free + math.log(-low / high))
        else:
            # The clip leaks, since a spread beyond the limit would otherwise never get a gradient
            # again.
            limited = jnp.clip(self.log_spread, low, high)
            leaky = limited + 1e-3 * (self.log_spread - limited)
            log_spread = jnp.broadcast_to(jnp.tile(leaky, self.count // len(leaky)), location.shape)
        return location, log_spread

    def _rescaled(self, location: Array, scale: Any, shift: Any) -> Array:
        if self.family == "gaussian":
            moved = shift + scale * jnp.clip(location, -1, 1)
        else:
            moved = jnp.arctanh(jnp.clip(shift + scale * jnp.tanh(location), -_INSIDE, _INSIDE))
        return jnp.where((scale == 1) & (shift == 0), location, moved)

    def describe(self) -> list[str]:
        return [self.family]


class OrdinalHead(ContinuousHead):
    """A head for ordered integers, which needs no more outputs than a continuous element."""

    choice: ChoiceHead

    def __init__(self, part: Ordinal, spread_by_state: bool, rescalings: Rescalings = ()) -> None:
        super().__init__(part, "gaussian", spread_by_state, rescalings)
        self.choice = ChoiceHead(part)

    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        (location, log_spread), choice = self._parameters(outputs), self.choice
        spread = jnp.exp(log_spread)
        # Keep the spread fixed in the action's own units, as a budget's weights act against it.
        for scale, _ in self.rescalings:
            spread *= np.array([scale], np.float32)
        return Ordered.around(location, spread, choice.options, choice.legal(mask))

    def describe(self) -> list[str]:
        return ["ordinal"]


class OwnHead(Head):
    count: int = eqx.field(static=True)
    kind: type[own_distributions.Distribution] = eqx.field(static=True)
    bounded: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return self.count * self.kind.outputs_per_element

    def __call__(self, outputs: Array, mask: Array | None) -> Distribution:
        return own_distributions.Adapted(outputs.reshape(len(outputs), self.count, -1), self.kind)

    def describe(self) -> list[str]:
        return [f"your own {self.kind.__name__}"]


class ProductHead(Head):
    parts: tuple[Head, ...]
    conditions: tuple[Condition, ...] = eqx.field(static=True)
    loads: Loads | None = eqx.field(static=True)

    def __init__(self, actions: ActionSpace, family: Family | None, spread_by_state: bool) -> None:
        self.conditions, self.loads = actions.conditions, actions.loads
        self.parts = tuple(
            _head(part, family, spread_by_state, _rescalings(actions, leaf.name, part))
            for leaf in actions.leaves
            for part in leaf.parts
        )
        if actions.items is not None:
            self.parts = tuple(
                map(functools.partial(_shared, actions.items), self.parts, actions.items.of_parts)
            )

    @property
    def size(self) -> int:
        return sum(head.size for head in self.parts)

    def __call__(self, outputs: Array, mask: Array | None) -> Product:
        shares = stretches(outputs, [head.size for head in self.parts])
        used = mask.used if isinstance(mask, Allowance) else None
        mask, capacity = unpacked(mask, self.loads)
        factors = tuple(head(x, mask) for head, x in zip(self.parts, shares, strict=True))
        if used is not None:
            flags = stretches(used, [factor.count for factor in factors])
            factors = tuple(factor.only(x) for factor, x in zip(factors, flags, strict=True))
        if self.loads is None:
            return Product(factors, self.conditions)
        return Budgeted(factors, (), capacity, self.loads, used=used)

    def describe(self) -> list[str]:
        return [text for head in self.parts for text in head.describe()]


def _shared(items: Items, head: Head, references: Any) -> Head:
    """Returns the head with one spread for all items, if it has an element for each."""
    if references[0][0] == NO_ITEM or isinstance(head, ChoiceHead):
        return head
    if items.varying and getattr(head, "family", None) not in ("gaussian", "squashed"):
        raise TenonError(
            "Only a gaussian or squashed distribution can leave out the elements of absent items. "
            "Leave distribution out."
        )
    if not isinstance(head, ContinuousHead) or head.log_spread is None:
        return head
    shared = on_device(np.full(head.count // items.count, _FIRST_LOG_SPREAD))
    return eqx.tree_at(lambda x: x.log_spread, head, shared)


def _rescalings(actions: ActionSpace, leaf: str, part: Part) -> Rescalings:
    if not isinstance(part, Bounded | Ordinal):
        return ()
    same = np.stack([np.ones(part.count), np.zeros(part.count)])
    tables = (x[leaf][:, part.elements] if leaf in x else same for x in actions.rescalings)
    return tuple(tuple(map(tuple, table.tolist())) for table in tables)


def _head(part: Part, family: Family | None, spread_by_state: bool, rescalings: Rescalings) -> Head:
    if isinstance(part, Ordinal):
        return OrdinalHead(part, spread_by_state, rescalings)
    if isinstance(part, Choice):
        return SwitchHead(part) if isinstance(part, Switch) else ChoiceHead(part)
    if not isinstance(family, Code):
        return ContinuousHead(part, family, spread_by_state, rescalings)
    if isinstance(part, Bounded):
        return OwnHead(part.count, own_distributions.checked(family, part.count))
    return ContinuousHead(part, None, spread_by_state)


def resolve_distribution(
    given: Family | Auto | None, actions: ActionSpace, default: Family
) -> Family | None:
    """Returns the distribution family for continuous elements, or None if there are none."""
    if actions.has_bounded:
        if given is None:
            raise TenonError("A continuous action needs a distribution. Leave distribution out.")
        return default if given == "auto" else given
    only: Family | None = "gaussian" if actions.has_unbounded else None
    if given not in ("auto", None, only):
        raise TenonError(
            f"distribution={given!r} is for bounded continuous actions, and "
            f"{actions.declared} has none. Leave distribution out."
        )
    return only
