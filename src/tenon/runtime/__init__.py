"""Sets up JAX, and manages devices, precision and compiled programs."""

import os

import jax

# By default JAX runs each CPU computation on another thread, and waking that thread takes four
# times as long as a small network. This takes effect only if JAX has not computed anything yet.
if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
    jax.config.update("jax_cpu_enable_async_dispatch", False)

# By default JAX reserves three quarters of a GPU's memory for its first array. Evaluations, workers
# and other runs share the GPU, and often need none of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
