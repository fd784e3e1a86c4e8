"""Applies the user's wrappers to each instance of an environment."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from tenon.envs import code
from tenon.envs.costs import pass_costs_through_wrappers
from tenon.envs.faults import blaming
from tenon.envs.jax_envs.protocol import is_pure
from tenon.envs.kinds import checked, is_environment, name_of
from tenon.envs.no_simulator import NoSimulator
from tenon.envs.single_agent import BatchedEnv
from tenon.errors import TenonError, brief


class Wrapper(NamedTuple):
    name: str
    """The wrapper's name, in the format of `--wrapper` where possible."""
    apply: Callable[[Any], Any]
    recipe: Any
    """The value from which another process finds the wrapper."""

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        if not isinstance(given, str):
            return cls(name_of(given), _callable(given, given), given)
        place, _, name = given.rpartition(":")
        if not (place and name.isidentifier()):
            raise TenonError(
                f"{brief(given)} names no wrapper. Write module:Name or FILE.py:Name, such as "
                "gymnasium.wrappers:FlattenObservation."
            )
        if not hasattr(module := code.module_at(place), name):
            raise code.undefined(module, place, name, [])
        return cls(given, _callable(getattr(module, name), given), f"{code.anchored(place)}:{name}")


def wrappers_of(given: Any) -> list[Wrapper]:
    if not isinstance(given, list | tuple | None):
        raise TenonError(f"wrappers takes a list, not {brief(given)}. Put it in brackets.")
    return [Wrapper.of(each) for each in given or ()]


def wrapped(made: Any, wrappers: Sequence[Wrapper], subject: str) -> Any:
    """Validates an environment and applies the wrappers.

    The wrappers get Gymnasium's interface, except that games and JAX environments keep their own.
    """
    env = made if is_pure(made) else checked(made, subject)
    if wrappers and isinstance(env, NoSimulator):
        raise TenonError("wrappers can't apply without a simulator to wrap. Leave them out.")
    if wrappers and isinstance(env, BatchedEnv):
        raise TenonError(
            "wrappers can't apply to Atari's own preprocessing, which steps all games at once. "
            "Set obs_type=rgb in env_kwargs, and add gymnasium.wrappers:AtariPreprocessing."
        )
    for name, apply, _ in wrappers:
        with blaming(f"The wrapper {name}"):
            env = apply(env)
        env = env if is_pure(env) else checked(env, f"The wrapper {name} returned")
    pass_costs_through_wrappers(env)
    return checked(env, subject) if is_pure(env) else env


def _callable(found: Any, given: Any) -> Callable[[Any], Any]:
    if is_environment(found) or not callable(found):
        raise TenonError(
            f"{brief(given)} is no wrapper. Give a class or function that takes an environment and "
            "returns one. For further arguments, use functools.partial."
        )
    return found
