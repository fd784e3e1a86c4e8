"""Keeps small computations on the CPU, where an accelerator would only slow them.

One call to a GPU, with its transfers, takes about as long as a few million multiplications on a
CPU.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

_MOST_PRODUCTS_ON_THE_CPU = 2**23


def default_device() -> Any:
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if isinstance(chosen, str | None) else chosen


def computing_on(device: Any) -> AbstractContextManager[Any]:
    # Setting any device, even the default, makes JAX recompile what also runs outside the block.
    return nullcontext() if device == default_device() else jax.default_device(device)


def host() -> Any:
    """Returns the CPU device, or the default device if JAX is configured without the CPU."""
    platforms = jax.config.values["jax_platforms"]
    return default_device() if platforms and "cpu" not in platforms else jax.devices("cpu")[0]


def on_the_host(tree: Any) -> Any:
    """Returns the tree as JAX arrays on the host, uncommitted so that any device can use them."""
    with computing_on(host()):
        return jax.device_put(tree)


def device_for(products: int) -> Any:
    """Returns the device for a computation of this many multiplications on input from the host."""
    return default_device() if products > _MOST_PRODUCTS_ON_THE_CPU else host()
