"""Keeping work on the CPU where an accelerator would only slow it.

A call to a GPU, with its transfers, takes about as long as a CPU needs for a few million products.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

_MOST_PRODUCTS_ON_THE_CPU = 2**23


def default_device() -> Any:
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if isinstance(chosen, str | None) else chosen


def computing_on(device: Any) -> AbstractContextManager[Any]:
    # Naming even the default device makes JAX compile again what also runs outside the block.
    return nullcontext() if device == default_device() else jax.default_device(device)


def device_for(products: int) -> Any:
    """For a computation of that many multiplications, whose input is on the host."""
    platforms = jax.config.values["jax_platforms"]
    if products > _MOST_PRODUCTS_ON_THE_CPU or (platforms and "cpu" not in platforms):
        return default_device()
    return jax.devices("cpu")[0]
