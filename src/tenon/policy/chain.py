"""The chain around a policy's network. Training, `act`, `explore` and the exports all run it.

An observation that `spaces` has checked goes through these links, in order:

1. `step` correlates the exploration noise, derives inputs such as the last action and the trends,
   stacks the frames, and clears the memory of a new episode.
2. `without_offsets` subtracts the stored offsets, and casts to float32.
3. `forward` normalizes it, reads the budget, and runs the network, whose head applies the mask and
   the budget.
4. `decide` draws the policy's choice.
5. `step` adds that to the baseline's action if the observation is familiar, and limits the change.
   `spaces` then decodes the action.

Add a link that needs an episode's history to `step`, with its state in `PolicyState`. Add any other
to `forward`. `step` runs on NumPy or JAX arrays, so it must not change an array in place.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.distributions.basic import Distribution, Product
from tenon.distributions.mixed import MixedStrategy
from tenon.normalization.observations import ObservationNormalizer, Origins, narrowed
from tenon.policy.policy import Policy, changed
from tenon.policy.state import Links, PolicyState
from tenon.replay.trajectory import View
from tenon.runtime.devices import device_for
from tenon.runtime.packing import PackedCall
from tenon.runtime.precision import in_32_bits

Behaviour = Callable[[View, Any], Any]
"""A function from a view and noise to a row `[action, draw, log-probability, memory]` per slot.

The noise is a generator, or uniform numbers that were drawn before, or None to take the mode.
"""

_SIZES = (1, 16, 128, 1024)
_LARGE_NETWORK = 10**6


def step(
    behaviour: Behaviour, state: PolicyState, view: View, starting: Any, noise: Any, links: Links
) -> tuple[PolicyState, Any, PolicyState]:
    """Takes one step in a batch of episodes, of which those in `starting` have just begun.

    Returns the state that the policy saw, the rows without the memory, and the next state. With
    `links.noise`, `noise` must come from its `draw`.
    """
    if links.noise is not None:
        kept, noise = links.noise.advanced(state.noise, noise, starting)
        state = state._replace(noise=kept)
    if not state.has_a_history:
        return state, behaviour(view, noise), state
    after = seen = state.seeing(view, starting, links)
    rows = behaviour(seen.shown(view), noise)
    if seen.memory is not None:
        width = seen.memory.shape[-1]
        rows, after = rows[..., :-width], seen._replace(memory=rows[..., -width:])
    if links.signals is not None:
        rows, kept = applied(rows, seen, view, links)
        advice = None if seen.advice is None else seen.advice * np.nan
        after = after._replace(kept=kept, advice=advice)
    return seen, rows, after


def applied(rows: Any, seen: PolicyState, view: View, links: Links) -> tuple[Any, Any]:
    """Returns the rows with the applied action in place of the choice, and what is then kept."""
    signals = links.signals
    assert signals is not None
    is_trusted: Any = True
    if links.falls_back and links.record is not None:
        readings = signals.readings(view.observation, links.origins)
        is_trusted = links.record.is_familiar(signals.features(readings, seen.derived))[:, None]
    return signals.applied(rows, seen.kept, seen.advice, is_trusted)


def without_offsets(view: View, origins: Origins) -> View:
    return view._replace(observation=narrowed(view.observation, origins))


class Forward(NamedTuple):
    """What one pass through the network computes."""

    shown: View
    """The normalized view, whose mask includes the budget's capacity."""
    outputs: Array
    distribution: Distribution
    memory: list[Array]
    """The memory after each row. The list is empty if the policy has none."""


def forward(policy: Policy, view: View) -> Forward:
    actor, shown = policy.actor, policy.normalized(view)
    features, memory = actor.encoder.remembering(shown)
    outputs = actor.torso(features)
    distribution = actor.from_outputs(outputs, features, shown.mask)
    return Forward(shown, outputs, distribution, [] if memory is None else [memory])


def decide(policy: Policy, view: View, noise: Array | None) -> Array:
    """Returns a `Behaviour`'s rows, for a view without offsets.

    They share one array, because each array that leaves JAX costs as much as a small network.
    """
    _, _, distribution, memory = forward(policy, view)
    draw = distribution.mode() if noise is None else distribution.sample(noise)
    return _rows(distribution, draw, memory)


@cache
def _deciding_by(strategy: MixedStrategy) -> Callable[[Policy, View, Array], Array]:
    """Returns a function like `decide` that draws from the mixed strategy."""

    def decide_mixed(policy: Policy, view: View, noise: Array) -> Array:
        _, _, distribution, memory = forward(policy, view)
        return _rows(distribution, strategy.draw(cast(Product, distribution), noise), memory)

    return decide_mixed


def _rows(distribution: Distribution, draw: Array, memory: list[Array]) -> Array:
    columns = [distribution.action(draw), draw, distribution.log_prob(draw)[:, None]]
    return jnp.concatenate([*columns, *memory], axis=-1)


def traced(policy: Policy, view: View, noise: Array | None) -> Array:
    """Acts as the policy's `Behaviour` inside a compiled rollout."""
    view = without_offsets(view, policy.observations.origins(jnp))
    return in_32_bits(decide)(policy, view, noise)


class CompiledPolicy:
    """A policy's `Behaviour` for a Python loop."""

    def __init__(self, policy: Policy, strategy: MixedStrategy | None = None) -> None:
        self.policy, self._decide = policy, _deciding_by(strategy) if strategy else decide
        self._calls: dict[int, Callable[..., np.ndarray]] = {}
        """The call for each number of rows, which decides the device."""
        origins = ObservationNormalizer.origins(policy.observations)
        self._origins = origins if any(x is not None and x.any() for x in origins) else None
        self._noise_size = policy.actor.head.noise_size

    def __call__(self, view: View, rng: np.random.Generator | np.ndarray | None) -> np.ndarray:
        rows = len(view.observation[0])
        if rows not in self._calls:
            # Each array passed costs time at every step, and acting needs no reward statistics.
            acting = changed(self.policy, rewards=None)
            call = PackedCall(self._decide, acting, device_for(rows * self.policy.actor.products))
            self._calls[rows] = in_32_bits(call) if jax.config.read("jax_enable_x64") else call
        if self._origins:
            view = without_offsets(view, self._origins)
        shape = rows, self._noise_size
        noise = rng.random(shape, np.float32) if isinstance(rng, np.random.Generator) else rng
        return self._calls[rows](view, noise)

    def padded(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        """Calls the policy on a batch padded to one of a few sizes, to limit recompilation."""
        rows, is_large = len(view.observation[0]), self.policy.actor.products > _LARGE_NETWORK
        noise = None if rng is None else rng.random((rows, self._noise_size), np.float32)
        results = []
        for first in range(0, rows, _SIZES[-1]):
            count = min(rows - first, _SIZES[-1])
            # Large networks use more sizes, since padding costs them more than compiling does.
            size = (
                1 << (count - 1).bit_length() if is_large else min(x for x in _SIZES if x >= count)
            )
            chosen = first + np.minimum(np.arange(size), count - 1)
            results.append(
                self(view.rows(chosen), None if noise is None else noise[chosen])[:count]
            )
        return np.concatenate(results)
