"""The base classes of adapters, which forward attribute access to the environment they hold."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np


class Adapter(ABC):
    def __init__(self, adapted: Any) -> None:
        self.adapted = adapted
        self._layers = [adapted]
        """The other library's wrappers, outermost first, followed by the environment itself."""
        while (inner := self._inside(self._layers[-1])) is not None:
            self._layers.append(inner)

    @staticmethod
    @abstractmethod
    def _inside(layer: Any) -> Any:
        """Returns the environment that `layer` wraps, or None if it isn't a wrapper."""

    @property
    def core(self) -> Any:
        return self._layers[-1]

    def __getattr__(self, name: str) -> Any:
        # Unpickling looks up special methods before the adapter has any attributes.
        if name == "_layers" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._owner_of(name), name)

    def _owner_of(self, name: str) -> Any:
        """Returns the layer that defines `name`, since wrappers forward reads at most."""
        owners = (x for x in self._layers if name in own_attributes(x) or hasattr(type(x), name))
        return next(owners, self.core)


def own_attributes(env: Any) -> dict[str, Any]:
    return getattr(env, "__dict__", {})


class EnvAdapter(Adapter, gymnasium.Env[Any, Any]):
    """An adapter for a single environment, as opposed to a vector environment."""

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return getattr(self.core, "render_mode", None)

    @property
    def np_random(self) -> np.random.Generator:
        """The simulator's generator, if it has one. Its state reveals use by other code."""
        theirs = getattr(self.core, "np_random", None)
        return theirs if isinstance(theirs, np.random.Generator) else super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random = self.core.np_random = generator

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if is_set := force or hasattr(self, name):
            setattr(self._owner_of(name), name, value)
        return is_set

    def close(self) -> None:
        if hasattr(self.adapted, "close"):
            self.adapted.close()
