"""A distribution over the actions that a budget allows.

An action's *load* is how much of the budget's capacity it uses. Discrete choices are drawn one
after another. Each is masked so that the lightest options of the later choices still fit. Each
option is also weighted by roughly the number of ways to make the later choices, so that the last
ones are not starved. Continuous elements share the remaining capacity, through a map that leaves an
allowed action unchanged.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import ILLEGAL, Categorical, Product, above_zero, stretches
from tenon.spaces.budget import Loads

_PATHS = 4
"""The number of draws of the earlier choices over which entropy and KL are averaged."""


class Allowance(NamedTuple):
    """All that limits an action. With a budget or absent items, it is a view's `mask`."""

    mask: Array | None
    capacity: Any
    used: Array | None = None
    """Whether each column of the action is in use. That of an absent item is not."""


def unpacked(mask: Any, loads: Loads | None) -> tuple[Array | None, Any]:
    """Returns the action mask and the capacity, which is None without a budget."""
    assert loads is None or isinstance(mask, Allowance), "the view is normalized"
    return mask[:2] if isinstance(mask, Allowance) else (mask, None)


def fits(loads: Loads, rows: np.ndarray, capacity: Array) -> Array:
    """Returns `[batch, row]`: whether each of the fixed actions `rows` is within the budget."""
    taken = loads.base + rows @ np.array(loads.slopes)
    return _constant(taken - loads.tolerance)[None] <= capacity[:, None]


class _Turns(NamedTuple):
    """The arrays needed to draw the choices in turn. Their first axis is the choice."""

    log_probs: Array
    """`[choice, batch, option]`: the log-probabilities before the budget is applied."""
    extra: Array
    """Each option's load minus the load of the lightest legal option."""
    later: Array
    """`[choice, 1, 2]`: the number of later elements, and half the sum of their load steps."""

    def within(self, slack: Array, tolerance: float) -> Array:
        """Returns the logits within the budget.

        `slack`, `[choice, batch]`, is the capacity left if all remaining elements are lightest.
        """
        left = slack[..., None] - self.extra
        count, half_steps = jnp.split(self.later, 2, axis=-1)
        # The volume of a simplex approximates the number of ways to choose the later elements.
        ways = count * jnp.log(jnp.maximum(left, 0) + half_steps)
        is_legal = (self.log_probs > ILLEGAL / 2) & ((left >= -tolerance) | (self.extra <= 0))
        return jnp.where(is_legal, self.log_probs + ways, ILLEGAL)


def _best(tolerance: float, slack: Array, turn: _Turns) -> tuple[Array, Array]:
    """Picks one element's most likely option. Returns the remaining slack and the option."""
    option = turn.within(slack, tolerance).argmax(-1)
    is_chosen = option[:, None] == jnp.arange(turn.extra.shape[-1])[None]
    return slack - jnp.where(is_chosen, turn.extra, 0).sum(-1), option


class Budgeted(Product):
    """A product distribution restricted to a budget. Its `factors` ignore the budget."""

    capacity: Any = None
    used: Any = eqx.field(default=None, kw_only=True)
    loads: Loads = eqx.field(static=True, default=None)

    def sample(self, noise: Array) -> Array:
        draw = super().sample(noise)
        if not len(self.loads.choices):
            return draw
        shares = stretches(noise, [factor.noise_size for factor in self.factors])
        gumbels = self._by_choice([-jnp.log(-jnp.log(above_zero(x))) for x in shares], filler=0.0)
        turns, slack = self._turns()
        turns = turns._replace(
            log_probs=jnp.where(turns.log_probs > ILLEGAL / 2, turns.log_probs + gumbels, ILLEGAL)
        )
        _, chosen = jax.lax.scan(partial(_best, self.loads.tolerance), slack, turns)
        return self._with_choices(draw, chosen)

    def mode(self) -> Array:
        if not len(self.loads.choices):
            return super().mode()
        # The loop is unrolled, because an exported graph can't contain loops.
        (turns, slack), chosen = self._turns(), []
        for index in range(len(self.loads.choices)):
            slack, option = _best(self.loads.tolerance, slack, _Turns(*(x[index] for x in turns)))
            chosen.append(option)
        return self._with_choices(super().mode(), jnp.stack(chosen))

    def action(self, draw: Array) -> Array:
        action, loads = super().action(draw), self.loads
        if not loads.reaches.any():
            return action
        is_shared, signs = loads.reaches[None] > 0, _constant(np.sign(loads.slopes))[None]
        of_choices = (action * _constant(np.where(loads.options, loads.slopes, 0))[None]).sum(-1)
        span: Any = 2 * float(loads.reaches.sum())
        room = self.capacity - of_choices - (loads.base - span / 2 + loads.margin)
        used, reaches = 1.0, _constant(2 * loads.reaches)[None]
        if self.used is not None:
            used, span = self.used, (self.used * reaches).sum(-1, keepdims=True)
        room = jnp.clip(room[:, None], 0, span)
        # How far each element is from its lighter bound, from 0 to 1.
        shares = used * (1 + signs * jnp.clip(action, -1, 1)) / 2
        load = (shares * reaches).sum(-1, keepdims=True)
        fitted = shares * _ratio(room, load)
        if loads.exact:
            fitted = used * (1 - (1 - fitted) * _ratio(span - room, span - load))
        return jnp.where(is_shared, signs * (2 * fitted - 1), action)

    def given(self, draw: Array) -> Product:
        if not len(self.loads.choices):
            return Product(self.factors)
        turns, slack = self._turns()
        chosen = draw[:, self.loads.choices].T.astype(jnp.int32)
        is_chosen = jax.nn.one_hot(chosen, turns.extra.shape[-1], dtype=bool)
        taken = jnp.where(is_chosen, turns.extra, 0).sum(-1)
        # Twice the tolerance, so that this other order of adding can't forbid what was drawn.
        logits = turns.within(slack[None] - (taken.cumsum(0) - taken), 2 * self.loads.tolerance)
        log_probs, factors = jax.nn.log_softmax(logits).swapaxes(0, 1), []
        for factor in self.factors:
            if isinstance(factor, Categorical):
                own, log_probs = log_probs[:, : factor.count], log_probs[:, factor.count :]
                factor = replace(factor, log_probs=own[..., : factor.log_probs.shape[-1]])
            factors.append(factor)
        return Product(tuple(factors))

    def log_prob(self, draw: Array) -> Array:
        return self.given(draw).log_prob(draw)

    def log_likelihood(self, action: Array) -> Array:
        return self.given(action).log_likelihood(action)

    def entropy(self) -> Array:
        return self._over_paths(lambda draw: self.given(draw).entropy())

    def kl(self, other: Self) -> Array:
        return self._over_paths(lambda draw: self.given(draw).kl(other.given(draw)))

    def _over_paths(self, function: Any) -> Array:
        if len(self.loads.choices) < 2:
            return function(Product.mode(self))
        noise = np.random.default_rng(0).random((_PATHS, 1, self.noise_size), np.float32)
        fixed, shape = jax.lax.stop_gradient(self), (len(self.capacity), self.noise_size)
        return jax.vmap(lambda x: function(fixed.sample(jnp.broadcast_to(x, shape))))(noise).mean(0)

    def _turns(self) -> tuple[_Turns, Array]:
        """Returns the choices' arrays and the slack: the capacity minus the least possible load."""
        loads = self.loads
        own = [getattr(factor, "log_probs", None) for factor in self.factors]
        log_probs = self._by_choice(own, ILLEGAL)
        of_options = _constant(loads.of_options)[:, None]
        lightest = jnp.where(log_probs > ILLEGAL / 2, of_options, of_options.max()).min(-1)
        slack = self.capacity - float(loads.base - loads.reaches.sum()) - lightest.sum(0)

        steps = np.abs(np.take(loads.slopes, loads.choices))
        each = np.stack([steps > 0, steps / 2], -1)
        later = each.sum(0) - each.cumsum(0)
        # If only continuous elements follow, an option that uses all the capacity stays possible.
        later[:, 1] = np.where(later[:, 0], later[:, 1], steps.max() / 2 or 1)
        later[:, 0] += np.count_nonzero(loads.reaches)
        return _Turns(
            log_probs, of_options - lightest[..., None], jnp.asarray(_constant(later[:, None]))
        ), slack

    def _by_choice(self, by_factor: list[Any], filler: float) -> Array:
        """Stacks the categorical factors' per-option values as `[choice, batch, option]`."""
        most = max(self.loads.options)
        padded = [
            jnp.pad(
                x.reshape(factor.log_probs.shape),
                [(0, 0), (0, 0), (0, most - factor.log_probs.shape[-1])],
                constant_values=filler,
            )
            for factor, x in zip(self.factors, by_factor, strict=True)
            if isinstance(factor, Categorical)
        ]
        return jnp.concatenate(padded, axis=1).swapaxes(0, 1)

    def _with_choices(self, draw: Array, chosen: Array) -> Array:
        is_a_choice = np.array(self.loads.options) > 0
        return jnp.where(
            is_a_choice[None], chosen.T[:, np.maximum(is_a_choice.cumsum() - 1, 0)], draw
        )


def _ratio(part: Array, whole: Array) -> Array:
    """Returns `part / whole`, capped at 1, with a finite gradient where `whole` is 0."""
    is_less = part < whole
    return jnp.where(is_less, part / jnp.where(is_less, whole, 1), 1)


def _constant(values: Any) -> Any:
    return np.asarray(values, np.float32)
