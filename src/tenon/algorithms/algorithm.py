"""What an algorithm is: its settings, with an `init` and an `update`.

An algorithm is also a tree of arrays, whose leaves are its numbers. Inside a compiled update,
`self.gamma` or `self.learning_rate` is a traced scalar, so another value compiles nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.algorithms.rollout_buffer import RolloutBuffer
from tenon.nn.optimizer import Adam
from tenon.policy.builder import Networks
from tenon.policy.policy import Actor
from tenon.settings import Settings
from tenon.settings.declaring import declared_in
from tenon.settings.off_policy import OffPolicySettings
from tenon.settings.on_policy import OnPolicySettings
from tenon.settings.sources import InMemory

T = TypeVar("T")
Metrics = dict[str, Any]

_LEAST_NOISE_SCALE = 0.02


class Algorithm(Settings, ABC):
    """Its state is a NamedTuple of arrays and networks. The policy is the field `actor`."""

    policy_fields: ClassVar[tuple[str, ...]] = ("actor",)
    """The fields of the state that wait for the critic after `start_from`."""
    adapted_fields: ClassVar[Mapping[str, str]] = {}
    """By setting, the field that has adapted from it, and starts again when a load changes it."""

    _traced: tuple[str, ...] = ()

    @abstractmethod
    def init(self, networks: Networks) -> Any:
        """The first state."""

    @abstractmethod
    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, Metrics]:
        """The next state, and metrics. Views come normalized, and rewards scaled."""

    def explore(self, actor: T) -> T:
        """The actor as it is to collect, where that takes more than sampling it."""
        return actor

    @property
    def optimizer(self) -> Adam:
        settings: Any = self
        penalties = vars(self).get("_penalties", ())

        def penalty(weights: Any) -> Any:
            return sum(each(weights) for each in penalties) if isinstance(weights, Actor) else 0.0

        return Adam(settings.learning_rate, settings.max_grad_norm, penalty if penalties else None)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        # Demonstrations are for the learner to read. Here they would only keep programs apart.
        values = {each.name: getattr(settings, each.name) for each in declared_in(cls)}
        return cls.made_of({name: x for name, x in values.items() if not isinstance(x, InMemory)})

    @classmethod
    def made_of(cls, values: Mapping[str, Any]) -> Self:
        """Without checking them, since they may be traced."""
        algorithm = object.__new__(cls)
        vars(algorithm).update(values)
        return algorithm

    def at(self, scheduled: Mapping[str, float]) -> Self:
        """With each schedule's present value, and with its numbers as leaves."""
        numbers: dict[str, Any] = {}
        for declared in declared_in(self):
            value = scheduled.get(declared.name, getattr(self, declared.name))
            if isinstance(value, float):
                numbers[declared.name] = np.float32(value)
            # A whole number in a user's own field may well be a shape.
            elif type(value) is int and (declared.metadata or declared.type in (float, "float")):
                numbers[declared.name] = np.int32(min(value, np.iinfo(np.int32).max))
        # An update needs no bounds or gains, which would only keep programs apart.
        unused = dict.fromkeys(vars(self).keys() & {"limits", "limit_gains"})
        return self.made_of(vars(self) | numbers | unused | {"_traced": tuple(numbers)})

    def with_penalty(self, penalty: Callable[[Actor], Array]) -> Self:
        """Whose optimizer adds `penalty(actor)` to each loss of the actor."""
        penalties = *vars(self).get("_penalties", ()), penalty
        return self.made_of(vars(self) | {"_penalties": penalties})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()

        def flatten(algorithm: Algorithm) -> tuple[list[Any], Any]:
            constants = dict(vars(algorithm))
            return [constants.pop(name) for name in algorithm._traced], tuple(constants.items())

        def unflatten(constants: Any, numbers: Any) -> Algorithm:
            values = dict(constants)
            return cls.made_of(values | dict(zip(values.get("_traced", ()), numbers, strict=True)))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


class OnPolicyAlgorithm(OnPolicySettings, Algorithm):
    """Its state also has a `critic`, from which the learner estimates advantages."""

    entropy_bonus: Any

    @abstractmethod
    def update(self, state: Any, batch: RolloutBuffer, key: Array) -> tuple[Any, Metrics]:
        """Learns from a whole rollout. The metrics include `gradient_steps`."""

    def with_entropy_bonus(self, objective: Array, entropy: Array) -> Array:
        return objective if self.entropy_bonus is None else objective + self.entropy_bonus * entropy


class OffPolicyAlgorithm(OffPolicySettings, Algorithm):
    """An update is one gradient step. Its metrics include each row's `value` and `td_error`."""

    needs_states_between: ClassVar[bool] = False
    """Whether a batch is to have the states that an n-step transition passes through."""

    tau: Any

    @property
    def noise_scale(self) -> Any:
        """The factor by which `leeway` narrows exploration. Some noise is always left."""
        leeway = getattr(self, "leeway", None)
        return 1.0 if leeway is None else jnp.maximum(leeway, _LEAST_NOISE_SCALE)

    def follow(self, target: T, trained: T, optimizer_state: Any) -> T:
        """A target network after a gradient step. With no `tau` it simply is the trained one."""
        if self.tau is None:
            return trained
        tau = jnp.where(optimizer_state.count % self.target_interval == 0, self.tau, 0)
        return jax.tree.map(lambda old, new: (1 - tau) * old + tau * new, target, trained)


def algorithm_for(settings: Settings) -> Any:
    """A user's own algorithm may be its settings. A built-in one extends them, in its own file."""
    if isinstance(settings, Algorithm):
        return settings.of(settings)
    ours: Any = next(x for x in type(settings).__mro__ if x.__module__.startswith("tenon."))
    if own := getattr(ours, "_algorithm", None):
        return own.of(settings)
    return getattr(import_module(f"tenon.algorithms.{ours.name}"), ours.__name__).of(settings)
