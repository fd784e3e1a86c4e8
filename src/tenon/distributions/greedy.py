"""Discretizes any action space into lists of options, and acts ε-greedily on their values.

Each element of an action has a finite set of values, and a continuous element is cut into bins. If
the elements have few combinations, they form one *branch*, with a Q-value for each combination.
Otherwise each element is its own branch, and an action's Q-value is the mean over the branches
(Seyde et al., 2023).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import ILLEGAL, Categorical, Distribution
from tenon.distributions.budgeted import fits, unpacked
from tenon.distributions.heads import Head
from tenon.errors import TenonError
from tenon.nn.layers import on_device
from tenon.nn.value_heads import Returns, ValueHead
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.budget import Loads

MAX_COMBINATIONS = 128
MAX_COMBINATIONS_IN_A_BUDGET = 1024

VALUE_PER_NAT = 0.1
"""The gap between two Q-values that corresponds to a factor of e between probabilities."""


@dataclass(frozen=True)
class Element:
    """An element whose values are `first`, `first + step` and so on."""

    options: int
    first: float = 0.0
    step: float = 1.0
    mask_start: int | None = None


@dataclass(frozen=True)
class Branches:
    elements: tuple[Element, ...]
    loads: Loads | None = None
    has_items: bool = False
    """Whether the action refers to items, whose options can't share an output with others."""

    @classmethod
    def of(cls, actions: ActionSpace, bins: int, unbounded_range: float) -> Self:
        elements: list[Element] = []
        for part in actions.parts:
            if isinstance(part, Choice):
                starts = part.mask_columns[:, 0].tolist()
                elements += [Element(part.options, mask_start=start) for start in starts]
            else:
                reach = 1.0 if isinstance(part, Bounded) else unbounded_range
                elements += [Element(bins, -reach, 2 * reach / (bins - 1))] * part.count
        branches = cls(tuple(elements), actions.loads, actions.items is not None)
        if actions.loads and branches.has_items and len(elements) > 1:
            raise TenonError(
                "DQN values each item's element apart, so it can't keep a budget over them. Use "
                "PPO or SAC."
            )
        if actions.loads and (actions.loads.exact or not branches.is_joint):
            raise TenonError(
                "DQN can keep a budget only by valuing each combination of the action's elements, "
                f"of which there may be {MAX_COMBINATIONS_IN_A_BUDGET:,}, and it can't meet one "
                "exactly. Use PPO or SAC."
            )
        return branches

    @cached_property
    def is_joint(self) -> bool:
        if self.has_items:
            return len(self.elements) == 1
        most = MAX_COMBINATIONS if self.loads is None else MAX_COMBINATIONS_IN_A_BUDGET
        return math.prod(each.options for each in self.elements) <= most

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of options in each branch."""
        return self._options.prod(keepdims=True) if self.is_joint else self._options

    @cached_property
    def exists(self) -> np.ndarray:
        """`[branch, option]`: False for the padding that gives all branches the same length."""
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    @property
    def digits(self) -> np.ndarray:
        """`[element, option]`: the element's own option within each option of its branch."""
        return np.arange(self.sizes.max()) // self._strides[:, None] % self._options[:, None]

    def actions(self, options: Array) -> Array:
        """Converts one option per branch into action rows."""
        digits = options.astype(jnp.int32) // self._strides[None] % self._options[None]
        return self._firsts[None] + self._steps[None] * digits

    def options(self, actions: Array) -> Array:
        """Returns the option of each branch that is nearest to each action row."""
        digits = jnp.rint((actions - self._firsts[None]) / self._steps[None]).astype(jnp.int32)
        weighted = jnp.clip(digits, 0, self._options[None] - 1) * self._strides[None]
        return weighted.sum(-1, keepdims=True) if self.is_joint else weighted

    def legal(self, allowance: Any) -> Array:
        """Returns which options the mask and budget allow, as `[batch or 1, branch, option]`."""
        mask, capacity = unpacked(allowance, self.loads)
        if self.loads is None:
            legal, used = self._unmasked(mask), getattr(allowance, "used", None)
            is_first = np.arange(self.sizes.max())[None, None] == 0
            return legal if used is None else jnp.where(used[..., None], legal, is_first)
        rows = (self._firsts[:, None] + self._steps[:, None] * self.digits).T
        return self._unmasked(mask) & fits(self.loads, rows, capacity)[:, None]

    def _unmasked(self, mask: Array | None) -> Array:
        if mask is None:
            return jnp.asarray(self.exists[None])
        unmasked = np.array([[each.mask_start is None] for each in self.elements])
        starts = np.array([[each.mask_start or 0] for each in self.elements])
        by_element = mask[:, np.where(unmasked, 0, starts + self.digits)] | unmasked[None]
        return by_element.all(1, keepdims=True) if self.is_joint else by_element & self.exists[None]

    @property
    def _options(self) -> np.ndarray:
        return np.array([each.options for each in self.elements])

    @property
    def _strides(self) -> np.ndarray:
        options = self._options
        return np.cumprod(options) // options if self.is_joint else np.ones_like(options)

    @property
    def _firsts(self) -> np.ndarray:
        return np.array([each.first for each in self.elements], np.float32)

    @property
    def _steps(self) -> np.ndarray:
        return np.array([each.step for each in self.elements], np.float32)


class EpsilonGreedy(Distribution):
    """An ε-greedy distribution over Q-values. A draw holds one option for each branch."""

    outputs: Array
    """The network's outputs for the value head, `[batch, branch, option, output]`."""
    legal: Array
    epsilon: Array
    branches: Branches = eqx.field(static=True)
    value_head: ValueHead = eqx.field(static=True)
    costs: Any = None
    """The Q-value of each limited cost, `[batch, branch, option, limit]`. None without limits."""
    multipliers: Any = None

    @property
    def values(self) -> Array:
        """The Q-values to act on, minus any weighted costs, `[batch, branch, option]`."""
        values = self.value_head.value(self.outputs)
        if self.costs is None:
            return values
        return values - self.costs @ jax.lax.stop_gradient(self.multipliers)

    @property
    def count(self) -> int:
        return self.outputs.shape[1]

    @property
    def noise_size(self) -> int:
        return self.count * (1 + self.outputs.shape[2])

    def value(self, draw: Array) -> Array:
        return self.value_head.value(self._chosen(draw, self.outputs)).mean(-1)

    def cost(self, draw: Array) -> Array:
        """Returns the Q-value of each cost for the draw, as `[limit, batch]`."""
        return self._chosen(draw, self.costs).mean(1).T

    def returns(self, draw: Array) -> Returns:
        """Returns the return distribution whose mean is `value(draw)`."""
        return self.value_head.mixture(
            self._chosen(draw, self.outputs), jnp.full(draw.shape, 1 / self.count)
        )

    def loss(self, draw: Array, target: Returns) -> Array:
        """Returns the TD loss. Every branch is trained on the error of the mean over branches."""
        outputs = self._chosen(draw, self.outputs)
        values = jax.lax.stop_gradient(self.value_head.value(outputs))
        leads = values - values.mean(-1, keepdims=True)
        targets = Returns(target.atoms[:, None] + leads[..., None], target.chances[:, None])
        return self.value_head.loss(outputs, targets).mean(-1)

    def sample(self, noise: Array) -> Array:
        noise = noise.reshape(*self.values.shape[:2], -1)
        preferences = jnp.where(noise[..., :1] < self.epsilon, noise[..., 1:], self.values)
        return self._best(preferences)

    def mode(self) -> Array:
        return self._best(self.values)

    def action(self, draw: Array) -> Array:
        return self.branches.actions(draw)

    def log_prob(self, draw: Array) -> Array:
        return self._chances().log_prob(draw)

    def log_likelihood(self, action: Array) -> Array:
        # The greedy choice has no gradient, so this uses a softmax of the values.
        softened = Categorical.from_logits(self.values / VALUE_PER_NAT, self.legal)
        return softened.log_prob(self.branches.options(action))

    def entropy(self) -> Array:
        return self._chances().entropy()

    def kl(self, other: Self) -> Array:
        return self._chances().kl(other._chances())

    def imitation_loss(self, other: Self) -> Array:
        return -other.log_likelihood(self.action(self.mode()))

    def _chosen(self, draw: Array, among: Array) -> Array:
        chosen = jax.nn.one_hot(draw.astype(jnp.int32), among.shape[2], dtype=bool)
        return jnp.where(chosen[..., None], among, 0).sum(2)

    def _best(self, preferences: Array) -> Array:
        return jnp.argmax(jnp.where(self.legal, preferences, -jnp.inf), -1).astype(jnp.float32)

    def _chances(self) -> Categorical:
        best = jax.nn.one_hot(self.mode().astype(jnp.int32), self.values.shape[-1])
        uniform = self.legal / jnp.maximum(self.legal.sum(-1, keepdims=True), 1)
        chances = (1 - self.epsilon) * best + self.epsilon * uniform
        return Categorical(jnp.maximum(jnp.log(chances), ILLEGAL))


class GreedyHead(Head):
    exploration: Array
    """The probability of a random option, epsilon."""
    multipliers: Array | None
    """The Lagrange multipliers of any limits. Each limit adds a cost output to every option."""
    branches: Branches = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)
    value_head: ValueHead = eqx.field(static=True)
    grid: tuple[int, float] = eqx.field(static=True)
    """The number of bins for a continuous element, and the range used for an unbounded one."""
    descriptions: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        actions: ActionSpace,
        bins: int,
        unbounded_range: float,
        dueling: bool,
        value_head: ValueHead,
        limits: int = 0,
    ) -> None:
        self.exploration = on_device(np.ones(()))
        self.multipliers = on_device(np.zeros(limits)) if limits else None
        self.branches = Branches.of(actions, bins, unbounded_range)
        self.dueling, self.value_head, self.grid = dueling, value_head, (bins, unbounded_range)
        manner = "enumerated" if self.branches.is_joint else "a head for each"
        bounded = f"cut into {bins} bins, "
        unbounded = f"cut into {bins} bins within {unbounded_range:g} of 0 or its bound, "
        self.descriptions = tuple(
            manner
            if isinstance(part, Choice)
            else (bounded if isinstance(part, Bounded) else unbounded) + manner
            for part in actions.parts
        )

    @property
    def limits(self) -> int:
        return 0 if self.multipliers is None else len(self.multipliers)

    @property
    def width(self) -> int:
        """The number of outputs per option."""
        return self.value_head.size + self.limits

    @property
    def size(self) -> int:
        return (int(self.branches.sizes.sum()) + self.dueling) * self.width

    def __call__(self, outputs: Array, mask: Array | None) -> EpsilonGreedy:
        sizes, exists = self.branches.sizes, self.branches.exists
        outputs = outputs.reshape(len(outputs), -1, width := self.width)
        if exists.all():
            own = outputs[:, : exists.size].reshape(-1, *exists.shape, width)
        else:
            columns = np.cumsum(exists).reshape(exists.shape) - 1
            own = jnp.where(exists[None, ..., None], outputs[:, columns], 0)
        if self.dueling:
            # Wang et al., 2016: the last output is the state's value, and the others advantages.
            mean = own.sum(2, keepdims=True) / sizes[None, :, None, None]
            own += outputs[:, -1:, None] - mean
        legal = self.branches.legal(mask)
        own, costs = jnp.split(own, [self.value_head.size], -1) if self.limits else (own, None)
        priced = costs, self.multipliers
        return EpsilonGreedy(own, legal, self.exploration, self.branches, self.value_head, *priced)

    def describe(self) -> list[str]:
        return list(self.descriptions)
