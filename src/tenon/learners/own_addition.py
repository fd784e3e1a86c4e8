"""A user's own intrinsic reward or auxiliary loss, and the addition that runs it for a learner."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from tenon.errors import TenonError, brief
from tenon.learners import additions
from tenon.learners.additions import Metrics, Owner, Scheduled, Task, with_bonus
from tenon.learners.health import Health
from tenon.learners.learner import MetricTotals
from tenon.learners.statistics import flattened
from tenon.nn.layers import MLP
from tenon.nn.optimizer import Adam, all_finite
from tenon.nn.own_networks import taken_apart
from tenon.policy.policy import Actor, Policy
from tenon.replay.batch import Batch
from tenon.replay.sources import Draw
from tenon.replay.trajectory import Trajectory, View
from tenon.replay.transforms import Transform
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.runtime.programs import program
from tenon.settings.algorithm import RLSettings
from tenon.spaces.actions import Bounded, Choice
from tenon.spaces.interface import Interface

_UPDATES_AT_ONCE = 8


class Step(NamedTuple):
    """One step of an episode, without a batch axis."""

    observation: Any
    """The normalized observation, nested like its space, as an `encoder` receives it."""
    features: Array
    """The policy's last hidden layer, which is a vector."""
    action: Array
    """A vector with each bounded element scaled to [-1, 1], and each choice as a one-hot."""
    next_observation: Any
    next_features: Array


class Addition(eqx.Module):
    """The base class for your own intrinsic reward or auxiliary loss. Define either, or both.

    Tenon makes it as `YourClass(step, key=key)`, where `step` is a `Step` of zeros that shows the
    sizes. Its JAX arrays are trained on its `loss`, and saved with the agent.
    """

    learning_rate: ClassVar[float] = 1e-3
    batch_size: ClassVar[int] = 128
    updates_per_step: ClassVar[float] = 1 / 32
    """The gradient steps of its own weights, for each step of the environment."""

    def __init__(self, step: Step, key: Array) -> None:
        pass

    def loss(self, step: Step) -> Any:
        """Returns a number to minimize. Its gradient reaches the policy through the features."""
        return 0.0

    def reward(self, step: Step) -> Any:
        """Returns a number to add to the step's reward, after that has been normalized."""
        return 0.0


class OwnAddition(additions.Addition):
    name = "own"
    needs_rollouts = True

    def __init__(
        self, interface: Interface, settings: RLSettings, policy: Policy, rng: np.random.Generator
    ) -> None:
        self._interface, self._span, self._policy = interface, settings.span, policy
        kind, blank = settings.addition.value, self._blank_step()
        module = _made(kind, blank, jax.random.key(int(rng.integers(2**31))))
        self._weights, self._skeleton = taken_apart(
            module, f"the addition {settings.addition.name}"
        )
        self._kind = kind = type(module)
        self._has_a_loss = kind.loss is not Addition.loss
        self.is_searching = kind.reward is not Addition.reward
        for name in ("loss", "reward"):
            _require_a_number(getattr(module, name), blank, f"{kind.__name__}.{name}")
        self._optimizer = Adam(module.learning_rate)
        self._batch_size, self._rate = module.batch_size, module.updates_per_step
        self._moments, self._owed = self._optimizer.init(self._weights), 0.0
        self._totals, self._health = MetricTotals(), Health()
        self._rewards, self._train = program(self._of_batches), program(self._trained)
        # A bound method is a new object at each use, and a compiled update would take it for new.
        self._term = self._loss_in_an_update

    @property
    def moves_the_target(self) -> bool:
        return self.is_searching

    @property
    def _is_ready(self) -> bool:
        """False until there are statistics to normalize the observations by."""
        return bool(self._policy.has_seen_anything)

    def learn(
        self, owner: Owner, rollout: Trajectory, scheduled: Scheduled, rng: np.random.Generator
    ) -> None:
        self._policy = owner.policy
        if not (self._has_a_loss and self._weights and self._is_ready):
            return
        self._owed += self._rate * int(rollout.valid.sum())
        while self._owed >= _UPDATES_AT_ONCE:
            self._owed -= _UPDATES_AT_ONCE
            batches = self._sampled(owner, rollout, rng)
            *trained, results = self._train(self._weights, self._moments, self._policy, batches)
            if (metrics := self._health.accepted(results)) is not None:
                self._weights, self._moments = trained
                self._totals.add(metrics)

    def changed(self, rollout: Trajectory, rng: np.random.Generator) -> Trajectory:
        if not self.is_searching:
            return rollout
        bonus = self._bonus(Batch(rollout.view, rollout.action, next_view=rollout.next_view))
        if not np.isfinite(paid := bonus[rollout.valid]).all():
            raise TenonError(f"{self._kind.__name__}.reward gave {paid.max()}. Keep it finite.")
        self._totals.latest = {"own/reward": float(paid.mean())}
        return with_bonus(rollout, np.where(rollout.valid, bonus, np.float32(0)))

    def transform(self, draw: Draw, rng: np.random.Generator) -> Transform | None:
        def rewarded(steps: Batch) -> Batch:
            bonus = self._bonus(Batch(steps.view, steps.action, next_view=steps.next_view))
            return with_bonus(steps, bonus)

        return rewarded if self.is_searching else None

    def loss_term(self, scheduled: Scheduled) -> Partial | None:
        return Partial(self._term, self._weights) if self._has_a_loss else None

    def report(self) -> Metrics:
        totals, self._totals = self._totals, MetricTotals()
        return totals.metrics()

    def snapshot(self) -> dict[str, Any]:
        return {
            "arrays": to_arrays((self._weights, self._moments)),
            "owed": self._owed,
            "health": asdict(self._health),
            "totals": self._totals.snapshot(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        try:
            arrays = from_arrays((self._weights, self._moments), snapshot["arrays"])
        except ValueError as error:
            raise TenonError(
                f"The addition in parts doesn't match the saved one: {error}. Pass it as it was."
            ) from None
        (self._weights, self._moments), self._owed = arrays, snapshot["owed"]
        self._health = Health(**snapshot["health"])
        self._totals = MetricTotals.restore(snapshot["totals"])

    def _bonus(self, batches: Batch) -> np.ndarray:
        return np.asarray(self._rewards(self._weights, self._policy, batches)) * self._is_ready

    def _sampled(self, owner: Owner, rollout: Trajectory, rng: np.random.Generator) -> Batch:
        """Returns single steps, `[update, row]`, from replay or else from the rollout."""
        if (replay := owner.stored_steps) is not None:
            rows = replay.draw((_UPDATES_AT_ONCE, self._span.count_for(self._batch_size)), rng)
            steps = next(replay.steps(rows, self._span, 1))
            return Batch(steps.view, steps.action, next_view=steps.next_view)
        rows = rng.choice(np.flatnonzero(rollout.valid), (_UPDATES_AT_ONCE, self._batch_size))
        steps = flattened(Batch(rollout.view, rollout.action, next_view=rollout.next_view))
        return jax.tree.map(lambda x: x[rows], steps)

    def _of_batches(self, weights: Any, policy: Policy, batches: Batch) -> Array:
        def rewards(batch: Batch) -> Array:
            return self._for_each(
                "reward", weights, policy.actor, batch.with_views(policy.normalized)
            )

        return jax.lax.map(rewards, batches)

    def _trained(self, weights: Any, moments: Any, policy: Policy, batches: Batch) -> Any:
        def update(carry: Any, batch: Batch) -> Any:
            def loss(weights: Any) -> tuple[Array, Array]:
                shown = batch.with_views(policy.normalized)
                return (mean := self._for_each("loss", weights, policy.actor, shown).mean()), mean

            *carry, value = self._optimizer.minimize(loss, *carry)
            return carry, value

        trained, losses = jax.lax.scan(update, [weights, moments], batches)
        return *trained, {"own/loss": losses.mean(), "finite": all_finite((trained, losses))}

    def _loss_in_an_update(self, weights: Any, algorithm: Any, actor: Actor, batch: Batch) -> Array:
        # An n-step transition ends further on, so its first step ends in the first state between.
        reached = batch.between[0][0] if batch.between else batch.next_view
        return self._for_each("loss", weights, actor, batch._replace(next_view=reached))

    def _for_each(self, method: str, weights: Any, actor: Actor, batch: Batch) -> Array:
        call = getattr(self._skeleton.filled(weights), method)
        steps = self._steps(actor, batch)
        return jax.vmap(lambda step: jnp.asarray(call(step), jnp.float32).reshape(()))(steps)

    def _steps(self, actor: Actor, batch: Batch) -> Step:
        """Returns the user's view of a normalized batch, with a row for each step."""
        space, actions, first = self._interface.observations, [], 0

        def seen(view: View) -> tuple[Any, Array]:
            features, leaves = actor.encoder(view), view.observation[: len(space.leaves)]
            if view.layout is not None and view.layout.picked is not None:
                leaves = jax.tree.map(lambda x: x[view.layout.picked], leaves)  # type: ignore[union-attr]
            # The hidden layers of items are no one vector, so their encoder's features stand in.
            is_dense = isinstance(actor.torso, MLP)
            return space.presented(leaves), actor.torso.features(features) if is_dense else features

        for part in self._interface.actions.parts:
            own = batch.action[:, first : (first := first + part.count)]
            if isinstance(part, Choice):
                own = jax.nn.one_hot(own.astype(jnp.int32), part.options).reshape(len(own), -1)
            actions.append(jnp.clip(own, -1, 1) if isinstance(part, Bounded) else own)
        return Step(*seen(batch.view), jnp.hstack(actions), *seen(batch.next_view))

    def _blank_step(self) -> Step:
        interface, policy = self._interface, self._policy
        leaves = tuple(jax.ShapeDtypeStruct((1, *x.shape), x.dtype) for x in interface.leaves)
        action = jax.ShapeDtypeStruct((1, interface.actions.width), jnp.float32)

        def steps(leaves: Any, action: Array) -> Step:
            view = View(policy.observations(leaves), None)
            return self._steps(policy.actor, Batch(view, action, next_view=view))

        shapes = jax.eval_shape(steps, leaves, action)
        return jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), shapes)


class AbsentAddition(additions.Addition):
    """Keeps the saved state of an addition whose code wasn't given. Acting doesn't need it."""

    name = OwnAddition.name

    def __init__(self, settings: RLSettings) -> None:
        self._code, self._saved = settings.addition, None

    def prepare(self, owner: Owner, task: Task) -> Policy:
        raise TenonError(
            f"To train, the agent needs your addition {self._code.name}, and a file holds no code. "
            f"Pass parts={{'addition': {self._code.name}}} to load, or --addition FILE.py:NAME."
        )

    def snapshot(self) -> Any:
        return self._saved

    def restore(self, snapshot: Any) -> None:
        self._saved = snapshot


def _made(kind: Callable[..., Any], step: Step, key: Array) -> Addition:
    name = getattr(kind, "__name__", brief(kind))
    try:
        module = kind(step, key=key)
    except Exception as error:
        raise TenonError(
            f"Making the addition as {name}(step, key=key) raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(module, Addition):
        raise TenonError(f"The addition {name} is no tenon.extend.Addition. Make it a subclass.")
    if type(module).loss is Addition.loss and type(module).reward is Addition.reward:
        raise TenonError(f"The addition {name} does nothing. Give it a loss, a reward, or both.")
    return module


def _require_a_number(method: Callable[[Step], Any], step: Step, name: str) -> None:
    try:
        result = jax.eval_shape(lambda step: jnp.asarray(method(step)), step)
    except Exception as error:
        sizes = brief(jax.tree.map(np.shape, step)._asdict())
        raise TenonError(
            f"{name} raised {type(error).__name__}: {error}\nIt gets one step with no batch axis, "
            f"here of the shapes {sizes}."
        ) from error
    if result.size != 1:
        raise TenonError(f"{name} returned the shape {result.shape}. Return one number.")
