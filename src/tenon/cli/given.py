"""Puts a script's objects into a config, under names that a study's processes can look up."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import partial
from types import ModuleType
from typing import Any, Self

import cloudpickle

from tenon.cli.object_names import are_alike, name_for
from tenon.cli.single import prepare_from
from tenon.envs.code import GIVEN
from tenon.envs.fmus.environment import FMU
from tenon.envs.kinds import is_environment
from tenon.errors import TenonError, brief
from tenon.settings import SelfPlay, core
from tenon.settings.code import Code
from tenon.settings.declaring import OwnAlgorithm, declarations, is_an_algorithm, plain, request_of
from tenon.settings.schedules import Linear
from tenon.settings.sources import InMemory


class Given:
    """The objects that a config names as `python:NAME`. Inside `with`, they can be looked up."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def plain(self, value: Any) -> Any:
        """Returns the value as a config file would hold it, with a name for each piece of code."""
        if isinstance(value, Code):
            return self._named(value.supplied("A setting"))
        if callable(value):
            return self._named(value)
        if isinstance(value, Mapping):
            return {key: self.plain(each) for key, each in value.items()}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, list | tuple | range):
            return list(map(self.plain, value))
        return plain(value) if value is None or isinstance(value, Linear) else value

    def environment(self, env: Any, name: str | None = None) -> str:
        if isinstance(env, str | os.PathLike):
            return os.fspath(env)
        if is_environment(env) and not isinstance(env, FMU):
            raise TenonError(
                f"Each run makes its own environments, and {brief(env)} is already made. Pass its "
                "id or class, or a function that makes it."
            )
        return self._named(env, name)

    def algorithm(self, algorithm: Any) -> dict[str, Any]:
        """Returns the keys that say what the user asked of an algorithm."""
        if isinstance(algorithm, SelfPlay):
            pool = _changed((x, getattr(algorithm, x.name)) for x in fields(algorithm)[1:])
            return self.algorithm(algorithm.algorithm) | pool | {"self_play": True}
        is_own = isinstance(algorithm, OwnAlgorithm)
        if not (
            is_own or (is_an_algorithm(algorithm) and not isinstance(core(algorithm), OwnAlgorithm))
        ):
            raise TenonError(
                "A study or a search takes one algorithm, such as tenon.PPO() or your own, not "
                f"{brief(algorithm)}. Train anything else with Agent, in a loop over the seeds."
            )
        own = _changed(declarations(request_of(algorithm)))
        for name in (name for name in own if isinstance(own[name], InMemory)):
            raise TenonError(f"A study reads its {name} from a file. Save them, and pass the path.")
        return {"alg": self._named(type(algorithm)) if is_own else algorithm.name} | self.plain(own)

    @property
    def prepare(self) -> Callable[[dict[str, Any]], Any]:
        """The function with which another process makes a run's agent."""
        try:
            return partial(_prepare_with, cloudpickle.dumps(self._objects))
        except Exception as error:
            raise TenonError(
                f"The runs train in other processes, and {', '.join(self._objects)} can't be sent "
                f"there: {error}. Open files and connections inside the environment."
            ) from error

    def __enter__(self) -> Self:
        _install(self._objects)
        return self

    def __exit__(self, *_: object) -> None:
        sys.modules.pop(GIVEN, None)

    def _named(self, value: Any, chosen: str | None = None) -> str:
        if not are_alike(self._objects.setdefault(name := name_for(value, chosen), value), value):
            raise TenonError(
                f"Two different objects would both be called {name}, and their runs would be mixed "
                "up. Give each class or function a name of its own."
            )
        return f"{GIVEN}:{name}"


def _changed(declared: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    return {each.name: value for each, value in declared if value != each.default}


def _install(objects: Mapping[str, Any]) -> None:
    vars(sys.modules.setdefault(GIVEN, ModuleType(GIVEN))).update(objects)


def _prepare_with(objects: bytes, config: dict[str, Any]) -> Any:
    # These bytes come from the study's own process, as a worker's environment does.
    if GIVEN not in sys.modules:
        _install(cloudpickle.loads(objects))
    return prepare_from(config)
