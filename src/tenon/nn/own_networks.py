"""Wraps a user's Equinox module as a stage of a network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.errors import TenonError, brief
from tenon.nn.layers import on_device
from tenon.runtime.arrays import named
from tenon.settings.code import Code


@dataclass(frozen=True, eq=False)
class _Skeleton:
    """A module without its weights. It may hold anything, so it is compared by identity."""

    structure: Any
    constants: dict[str, Any]
    """Each leaf by its name, with None for a weight."""
    arrange: Callable[[Any], Any] = lambda inputs: inputs

    def filled(self, weights: dict[str, Array]) -> Any:
        return self.structure.unflatten((self.constants | weights).values())


def taken_apart(module: Any, what: str) -> tuple[dict[str, Array], _Skeleton]:
    """Returns a user's module as its weights, which are its JAX arrays, and all the rest."""
    leaves = named(module)
    arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Array)}
    for name, array in arrays.items():
        if array.dtype != jnp.float32:
            raise TenonError(
                f"In {what}, {name} is a JAX array of {array.dtype}. Make it float32 to have it "
                "trained, or a NumPy array to keep it constant."
            )
    # NumPy drops any weak type. An update would change that type, forcing a second compilation.
    weights = {name: on_device(np.asarray(array)) for name, array in arrays.items()}
    return weights, _Skeleton(jax.tree.structure(module), leaves | dict.fromkeys(arrays))


class UserModule(eqx.Module):
    """A wrapper for a user's module. Its floating-point JAX arrays are trained and saved."""

    weights: dict[str, Array]
    skeleton: _Skeleton = eqx.field(static=True)
    name: str = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        setting: str,
        code: Code,
        made_for: Any,
        example: Any,
        rng: np.random.Generator,
        arrange: Callable[[Any], Any] = lambda inputs: inputs,
    ) -> None:
        """Builds and checks the module. `arrange` makes its inputs from a batch like `example`."""
        module = _made(setting, code, made_for, jax.random.key(int(rng.integers(2**31))))
        self.weights, skeleton = taken_apart(module, f"the {setting} {code.name}")
        self.skeleton = skeleton = replace(skeleton, arrange=arrange)
        self.name = code.name
        try:
            result = jax.eval_shape(lambda x: _applied(skeleton, self.weights, x), example)
        except Exception as error:
            given = jax.tree.map(lambda x: x.shape[1:], jax.eval_shape(arrange, example))
            raise TenonError(
                f"The {setting} {code.name} raised {type(error).__name__}: {error}. It is called "
                f"with one input and no batch axis, here of the shape {brief(given)}."
            ) from error
        if not (getattr(result, "ndim", 0) == 2 and result.dtype == jnp.float32):
            came = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[1:])}", result)
            raise TenonError(
                f"The {setting} {code.name} returned {came}. Return one float32 vector."
            )
        self.size = result.shape[1]

    def __call__(self, batch: Any) -> Array:
        return _applied(self.skeleton, self.weights, batch)


def _applied(skeleton: _Skeleton, weights: dict[str, Array], batch: Any) -> Array:
    module = skeleton.filled(weights)
    return jax.vmap(lambda one: module(one))(skeleton.arrange(batch))


def _made(setting: str, code: Code, made_for: Any, key: Array) -> eqx.Module:
    given = code.supplied(setting)
    if isinstance(given, eqx.Module):
        return given
    kinds = (given if isinstance(given, type) else type(given)).__mro__
    if any(kind.__module__.startswith("torch.") for kind in kinds):
        raise TenonError(
            f"The {setting} {code.name} is PyTorch's, and Tenon trains in JAX. Write it as an "
            "Equinox module, or keep it frozen in a wrapper. See docs/own-networks.md."
        )
    call = f"{code.name}({'space' if setting == 'encoder' else 'inputs'}, key=key)"
    try:
        module = given(made_for, key=key)
    except Exception as error:
        raise TenonError(
            f"Making the {setting} as {call} raised {type(error).__name__}: {error}. Have it take "
            "those two, or pass a module that is already made."
        ) from error
    if not (isinstance(module, eqx.Module) and callable(module)):
        raise TenonError(f"{call} gave {brief(module)}. Return an Equinox module with a __call__.")
    return module
