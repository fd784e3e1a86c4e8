"""Gymnasium's CartPole-v1 and Pendulum-v1 as JAX environments."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array


class State(NamedTuple):
    coordinates: Array
    steps: Array


@dataclass(frozen=True)
class CartPole:
    """The cart and pole of Barto, Sutton and Anderson (1983), with Euler steps of 20 ms."""

    max_episode_steps: int = 500

    @property
    def observation_space(self) -> spaces.Box:
        reach = np.array([4.8, np.inf, math.radians(24), np.inf], np.float32)
        return spaces.Box(-reach, reach)

    @property
    def action_space(self) -> spaces.Discrete[np.int64]:
        return spaces.Discrete(2)

    def reset(self, key: Array) -> tuple[State, Array]:
        coordinates = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return State(coordinates, jnp.zeros((), jnp.int32)), coordinates

    def step(
        self, key: Array, state: State, action: Array
    ) -> tuple[State, Array, float, Array, Array]:
        gravity, mass, pole_mass, half_length = 9.8, 1.1, 0.1, 0.5
        _, speed, angle, spin = state.coordinates
        sin, cos, moment = jnp.sin(angle), jnp.cos(angle), pole_mass * half_length / mass
        push = (20.0 * action - 10) / mass + moment * spin**2 * sin
        turning = (gravity * sin - push * cos) / (4 / 3 * half_length - moment * cos**2)
        rates = jnp.stack([speed, push - moment * turning * cos, spin, turning])
        after = State(state.coordinates + 0.02 * rates, state.steps + 1)
        position, _, angle, _ = after.coordinates
        has_failed = (jnp.abs(position) > 2.4) | (jnp.abs(angle) > math.radians(12))
        return after, after.coordinates, 1.0, has_failed, after.steps >= self.max_episode_steps


@dataclass(frozen=True)
class Pendulum:
    """A rod of 1 m and 1 kg to swing up, with steps of 50 ms. Its angle is 0 when upright."""

    g: float = 10.0
    max_episode_steps: int = 200

    @property
    def observation_space(self) -> spaces.Box:
        reach = np.array([1, 1, 8], np.float32)
        return spaces.Box(-reach, reach)

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(-2, 2, (1,))

    def reset(self, key: Array) -> tuple[State, Array]:
        reach = np.array([np.pi, 1], np.float32)
        coordinates = jax.random.uniform(key, (2,), jnp.float32, -reach, reach)
        return State(coordinates, jnp.zeros((), jnp.int32)), _seen(*coordinates)

    def step(
        self, key: Array, state: State, action: Array
    ) -> tuple[State, Array, Array, bool, Array]:
        (angle, spin), torque = state.coordinates, jnp.clip(action[0], -2, 2)
        from_upright = (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        cost = from_upright**2 + spin**2 / 10 + torque**2 / 1000
        spin = jnp.clip(spin + 0.05 * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -8, 8)
        after = State(jnp.stack([angle + 0.05 * spin, spin]), state.steps + 1)
        return after, _seen(*after.coordinates), -cost, False, after.steps >= self.max_episode_steps


def _seen(angle: Array, spin: Array) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])
