"""A mirror of a replay buffer's observations on an accelerator.

Batches then hold row numbers instead of observations, so each observation is transferred once
rather than every time it is sampled. The host keeps the buffer itself, and does the sampling.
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

# The limit is low because the runs of a study share the device.
_MOST_BYTES = 2**30


def belongs_on_the_device(observations: Observation) -> bool:
    """Returns whether to mirror these observations on the accelerator.

    Batched seeds never do, because every call would stack all of their mirrors.
    """
    if default_device() == host() or joined_batcher():
        return False
    return sum(leaf.nbytes for leaf in observations) <= _MOST_BYTES


def looked_up(observations: Observation, view: View) -> View:
    """Replaces the row numbers in a view from `ReplayBuffer.by_row_number` with observations."""
    (rows,) = view.observation
    return view._replace(observation=tuple(leaf[rows] for leaf in observations))


class DeviceObservations:
    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay, self._copied = replay, 0
        self._leaves: Observation = ()

    def up_to_date(self) -> Observation:
        """Transfers new rows and returns the mirror. Arrays from earlier calls become invalid."""
        replay, leaves = self._replay, self._replay.observations
        self._leaves = self._leaves or tuple(jnp.zeros(x.shape, x.dtype) for x in leaves)
        if new := min(replay.written - self._copied, replay.capacity):
            # Each size needs its own compilation, so pad to a power of two by repeating a row.
            ages = np.minimum(np.arange(1 << (new - 1).bit_length()), new - 1)
            rows = ((replay.written - 1 - ages) % replay.capacity).astype(np.int32)
            self._leaves = _with_rows(self._leaves, rows, tuple(x[rows] for x in leaves))
            self._copied = replay.written
        return self._leaves


@partial(jax.jit, donate_argnums=0)
def _with_rows(leaves: Observation, rows: Array, values: Observation) -> Observation:
    return tuple(leaf.at[rows].set(each) for leaf, each in zip(leaves, values, strict=True))
