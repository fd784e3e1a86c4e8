"""Distributions, networks and normalization, and their assembly into a policy."""

import os

import jax

# By default JAX hands each CPU computation to another thread, and waking it costs four times what
# a small network does. This takes effect only if JAX has not computed anything yet.
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
