"""A copy of a replay buffer's observations on an accelerator.

Batches then hold row numbers in their place, so an observation crosses to the device once, and not
each time that it is drawn. The host keeps the buffer itself, and decides what is drawn.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.replay.buffer import ReplayBuffer
from tenon.replay.trajectory import View
from tenon.runtime.devices import default_device, host
from tenon.runtime.seed_batcher import joined_batcher
from tenon.spaces.leaves import Observation

# The runs of a study share the device.
_MOST_BYTES = 2**30


def belongs_on_the_device(observations: Observation) -> bool:
    """Not where seeds are batched, whose every call would stack their copies."""
    if default_device() == host() or joined_batcher():
        return False
    return sum(leaf.nbytes for leaf in observations) <= _MOST_BYTES


def looked_up(observations: Observation, view: View) -> View:
    """A view from `ReplayBuffer.by_row_number`, as the buffer itself would have given it."""
    (rows,) = view.observation
    return view._replace(observation=tuple(leaf[rows] for leaf in observations))


class DeviceObservations:
    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay, self._copied = replay, 0
        self._leaves: Observation = ()

    def up_to_date(self) -> Observation:
        """The arrays that it gave before are no longer valid."""
        replay, leaves = self._replay, self._replay.observations
        self._leaves = self._leaves or tuple(jnp.zeros(x.shape, x.dtype) for x in leaves)
        if new := min(replay.written - self._copied, replay.capacity):
            # Each size is compiled anew, so the last row is repeated up to a power of two.
            ages = np.minimum(np.arange(1 << (new - 1).bit_length()), new - 1)
            rows = ((replay.written - 1 - ages) % replay.capacity).astype(np.int32)
            self._leaves = _with_rows(self._leaves, rows, tuple(x[rows] for x in leaves))
            self._copied = replay.written
        return self._leaves


@partial(jax.jit, donate_argnums=0)
def _with_rows(leaves: Observation, rows: Array, values: Observation) -> Observation:
    return tuple(leaf.at[rows].set(each) for leaf, each in zip(leaves, values, strict=True))
