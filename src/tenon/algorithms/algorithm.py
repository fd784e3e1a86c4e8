"""The base classes of algorithms. An algorithm is its settings plus `init` and `update`.

An algorithm is also a pytree whose leaves are its numeric settings. Inside a compiled update,
`self.gamma` or `self.learning_rate` is a traced scalar, so a new value needs no recompilation.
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
from tenon.replay.batch import Batch
from tenon.settings import Settings
from tenon.settings.declaring import declared_in
from tenon.settings.groups import ExplorationGroup, group
from tenon.settings.off_policy import OffPolicySettings
from tenon.settings.on_policy import OnPolicySettings
from tenon.settings.sources import InMemory

T = TypeVar("T")
Metrics = dict[str, Any]
LossTerm = Callable[[Actor, Batch], Array]
"""A function that gives one loss, or one for each row."""

_LEAST_NOISE_SCALE = 0.02


class Algorithm(Settings, ABC):
    """An update rule together with its settings.

    Its state is a NamedTuple of arrays and networks, whose field `actor` is the policy.
    """

    learner_name: ClassVar[str]
    """The learner that runs it. `learners/__init__.py` lists them."""
    needs_states_between: ClassVar[bool] = False
    """Whether batches must include the intermediate states of each n-step transition."""
    policy_fields: ClassVar[tuple[str, ...]] = ("actor",)
    """The state fields whose updates are held back after `start_from`, while the critic learns."""
    adapted_fields: ClassVar[Mapping[str, str]] = {}
    """Maps a setting to the state field that adapts it. Changing it on load resets that field."""

    _traced: tuple[str, ...] = ()
    _penalties: tuple[Callable[[Actor], Array], ...] = ()

    @abstractmethod
    def init(self, networks: Networks) -> Any:
        """Returns the initial state."""

    @abstractmethod
    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, Metrics]:
        """Returns the next state and metrics. The batch is already normalized and scaled."""

    def explore(self, actor: T) -> T:
        """Returns the actor to collect with. Override it if exploring is more than sampling."""
        return actor

    @property
    def optimizer(self) -> Adam:
        settings: Any = self
        penalties = self._penalties

        def penalty(weights: Any) -> Any:
            return sum(each(weights) for each in penalties) if isinstance(weights, Actor) else 0.0

        return Adam(settings.learning_rate, settings.max_grad_norm, penalty if penalties else None)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        # Only the learner reads demonstrations. Keeping them here would prevent the reuse of
        # compiled programs.
        values = {each.name: getattr(settings, each.name) for each in declared_in(cls)}
        return cls.made_of({name: x for name, x in values.items() if not isinstance(x, InMemory)})

    @classmethod
    def made_of(cls, values: Mapping[str, Any]) -> Self:
        """Builds an algorithm from `values` without validating them, since they may be traced."""
        algorithm = object.__new__(cls)
        vars(algorithm).update(values)
        return algorithm

    def at(self, scheduled: Mapping[str, float]) -> Self:
        """Returns a copy with each schedule's current value, and its numbers as pytree leaves."""
        numbers: dict[str, Any] = {}
        for declared in declared_in(self):
            value = scheduled.get(declared.name, getattr(self, declared.name))
            if isinstance(value, float):
                numbers[declared.name] = np.float32(value)
            # An integer in a user-defined field may be a shape, so it stays static.
            elif type(value) is int and (declared.metadata or declared.type in (float, "float")):
                numbers[declared.name] = np.int32(min(value, np.iinfo(np.int32).max))
        # An update doesn't use these, and they would prevent the reuse of compiled programs.
        unused = dict.fromkeys(vars(self).keys() & {"limits", "limit_gains"})
        return self.made_of(vars(self) | numbers | unused | {"_traced": tuple(numbers)})

    def with_penalty(self, penalty: Callable[[Actor], Array]) -> Self:
        """Returns a copy whose optimizer adds `penalty(actor)` to each loss of the actor."""
        return self.made_of(vars(self) | {"_penalties": (*self._penalties, penalty)})

    def with_loss_term(self, term: LossTerm, batch: Any) -> Self:
        """Returns a copy whose update on `batch` adds the term to the policy's loss."""
        return self.with_penalty(lambda actor: jnp.mean(term(actor, batch)))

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
    """An algorithm that learns from rollouts. Its state has a `critic`, for advantages."""

    learner_name: ClassVar[str] = "on_policy"

    entropy_bonus: Any
    _added: tuple[LossTerm, ...] = ()

    @abstractmethod
    def update(self, state: Any, batch: RolloutBuffer, key: Array) -> tuple[Any, Metrics]:
        """Learns from a whole rollout. The metrics include `gradient_steps`."""

    def with_loss_term(self, term: LossTerm, batch: Any) -> Self:
        return self.made_of(vars(self) | {"_added": (*self._added, term)})

    def with_terms(self, losses: Array, actor: Actor, rows: Batch) -> Array:
        """Returns each row's loss plus the added terms. Every `update` must use it."""
        return sum((term(actor, rows) for term in self._added), losses)

    def with_entropy_bonus(self, objective: Array, entropy: Array) -> Array:
        return objective if self.entropy_bonus is None else objective + self.entropy_bonus * entropy


class OffPolicyAlgorithm(OffPolicySettings, Algorithm):
    """An algorithm that learns from replay, with one gradient step per update.

    The update's metrics include each row's `value` and `td_error`.
    """

    learner_name: ClassVar[str] = "off_policy"

    tau: Any

    @property
    def noise_scale(self) -> Any:
        """The factor by which `leeway` reduces exploration noise. It never reaches zero."""
        leeway = group(ExplorationGroup, self).leeway
        return 1.0 if leeway is None else jnp.maximum(leeway, _LEAST_NOISE_SCALE)

    def follow(self, target: T, trained: T, optimizer_state: Any) -> T:
        """Returns the target network after a gradient step, or `trained` if `tau` is None."""
        if self.tau is None:
            return trained
        tau = jnp.where(optimizer_state.count % self.target_interval == 0, self.tau, 0)
        return jax.tree.map(lambda old, new: (1 - tau) * old + tau * new, target, trained)


def algorithm_for(settings: Settings) -> Any:
    """Returns the algorithm that implements `settings`.

    A user's settings may be an algorithm already. A built-in algorithm subclasses its settings, in
    a module of its own.
    """
    if isinstance(settings, Algorithm):
        return settings.of(settings)
    ours: Any = next(x for x in type(settings).__mro__ if x.__module__.startswith("tenon."))
    if own := getattr(ours, "_algorithm", None):
        return own.of(settings)
    return getattr(import_module(f"tenon.algorithms.{ours.name}"), ours.__name__).of(settings)
