"""Compiles a rollout in a JAX environment, and the update after it, into one function."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.envs.jax_envs.batch import JaxBatch
from tenon.envs.jax_envs.functions import JaxFunctions, where
from tenon.policy import chain
from tenon.policy.noise import Noise
from tenon.policy.policy import Policy
from tenon.policy.state import Links, PolicyState, with_states
from tenon.replay.trajectory import ThroughUpdate, Trajectory, Update, assembled
from tenon.runtime.programs import program
from tenon.runtime.seed_batcher import joined_batcher
from tenon.settings.control import UNREPORTED
from tenon.spaces.familiarity import Record
from tenon.spaces.signals import Signals

_Static = tuple[JaxFunctions, tuple[str, ...], Signals | None, Noise | None]


def compiled_rollout(
    envs: JaxBatch,
    policy: Policy,
    links: Links,
    length: int,
    state: PolicyState,
    starting: np.ndarray,
    rng: np.random.Generator,
    update: Update | ThroughUpdate | None,
) -> tuple[Trajectory, PolicyState, PolicyState, Any]:
    """Returns the checked rollout, the policy's two states per step, and the update's results."""
    if links.noise is not None:
        noise = links.noise.draw((length, *state.noise.shape), rng)
    else:
        noise = rng.random((length, envs.size, policy.actor.head.noise_size), np.float32)
    keys = rng.integers(2**32, size=(length, 2, envs.size, 2), dtype=np.uint32)
    first = envs.state, starting, state
    static = envs.functions, envs.specs[None].info_keys, links.signals, links.noise
    arrays = (policy, links.record), first, (noise, keys), update
    if batcher := joined_batcher():
        rolled = batcher.call(_rollout.__wrapped__, static, (envs.digest, *static[1:]), *arrays)
    else:
        rolled = _rollout(static, *arrays)
    last, shown, states, results = rolled
    seen, after = jax.tree.map(np.asarray, states)
    return envs.accept(shown, last), seen, after, results


@partial(program, static_argnums=0)
def _rollout(
    static: _Static,
    acting: tuple[Policy, Record | None],
    first: Any,
    drawn: Any,
    update: Update | ThroughUpdate | None,
) -> Any:
    """Returns the last state, the raw trajectory, the policy's states and the update's results."""
    policy, record = acting
    roll = partial(_roll, static, record, first, drawn)
    if isinstance(update, ThroughUpdate):
        rolled, results = update.function(roll)
        return *rolled, results
    played, rolled = roll(policy)
    return *rolled, update and update(played)


def _roll(
    static: _Static,
    record: Record | None,
    first: Any,
    drawn: Any,
    policy: Policy,
) -> tuple[Trajectory, Any]:
    functions, info_keys, signals, correlation = static
    behaviour, links = partial(chain.traced, policy), Links(signals, record, noise=correlation)

    def step(carry: Any, drawn: tuple[Array, Array]) -> tuple[Any, Any]:
        (here, starting, state), (noise, (step_keys, reset_keys)) = carry, drawn
        seen, rows, state = chain.step(
            behaviour, state, functions.view(here.shown), starting, noise, links
        )
        reached, ends, info = functions.step(step_keys, here, rows[:, : functions.action_width])
        ended = ends.terminated | ends.truncated
        renewed = jax.lax.cond(
            ended.any(), lambda: where(ended, functions.reset(reset_keys), reached), lambda: reached
        )
        outcome = (
            reached.shown,
            ends,
            {key: info.get(key, jnp.full(ended.shape, UNREPORTED)) for key in info_keys},
        )
        return (renewed, ended, state), (here.shown, rows, outcome, (seen, state))

    (last, *_), (shown, rows, (reached, ends, extras), states) = jax.lax.scan(step, first, drawn)
    outcomes = *ends, jnp.ones_like(ends.terminated)
    trajectory = assembled(first[1], shown, rows, functions.action_width, reached, outcomes)
    trajectory, stored = trajectory._replace(extras=extras), jax.vmap(functions.view)
    played = trajectory._replace(view=stored(shown), next_view=stored(reached))
    return with_states(played, links, *states), (last, trajectory, states)
