"""Distributions, networks and normalization, and their assembly into a policy."""

import os

import jax

# By default JAX hands each CPU computation to another thread, and waking it costs four times what
# a small network does. This takes effect only if JAX has not computed anything yet.
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    jax.config.update("jax_cpu_enable_async_dispatch", False)

# With its first array on a GPU, JAX would reserve three quarters of the memory. Evaluations,
# workers and other runs share the card, and often need none of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
