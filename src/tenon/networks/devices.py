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


def host() -> Any:
    """The CPU, unless JAX has been told to leave it out."""
    platforms = jax.config.values["jax_platforms"]
    return default_device() if platforms and "cpu" not in platforms else jax.devices("cpu")[0]


def on_the_host(tree: Any) -> Any:
    """As JAX's arrays. They aren't committed, and so go wherever a computation needs them."""
    with computing_on(host()):
        return jax.device_put(tree)


def device_for(products: int) -> Any:
    """For a computation of that many multiplications, whose input is on the host."""
    return default_device() if products > _MOST_PRODUCTS_ON_THE_CPU else host()
