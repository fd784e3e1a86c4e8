"""Shapes a new actor for a plant: it makes no move or correction, and explores only a little."""

import math
from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from tenon.distributions.basic import stretches
from tenon.distributions.greedy import GreedyHead
from tenon.distributions.heads import ContinuousHead
from tenon.errors import TenonError
from tenon.nn.layers import on_device
from tenon.policy.policy import Actor
from tenon.replay.trajectory import View
from tenon.settings.algorithm import PolicySettings
from tenon.settings.control import Control
from tenon.spaces.interface import Interface

SPREAD = 0.1
"""The first standard deviation of the noise, as a share of `max_change` or of the authority."""
_SHRINKINGS = 12


def calmed(actor: Actor, interface: Interface, settings: PolicySettings) -> Actor:
    """Returns the untrained actor as it should be under the interface's `Control`, if any."""
    if not interface.control:
        return actor
    if isinstance(actor.head, GreedyHead):
        return _preferring_the_middle(actor, actor.head, interface)
    if not interface.control.setpoints:
        return with_spread(actor, SPREAD)
    if settings.torso or not columns_of(actor.head, 0):
        raise TenonError(
            "setpoints can't go with a torso or distribution of your own, in which Tenon can't "
            "tell where the errors and the moves are. Leave one out."
        )
    leaf: Any = interface.leaves[-1]
    is_level = np.broadcast_to(np.arange(leaf.shape[-1]) < leaf.levels, leaf.shape).ravel()
    before = sum(x.size for x in actor.encoder.leaves[: len(interface.leaves) - 1] if x)
    levels = np.ones(actor.encoder.size, bool)
    levels[before : before + leaf.size] = is_level
    locations = np.isin(np.arange(actor.head.size), columns_of(actor.head, 0))
    rest = tuple(levels.tolist()), tuple(locations.tolist())
    return with_spread(replace(actor, rest=rest), SPREAD)


def authority_factors(old: Control, new: Interface) -> np.ndarray | None:
    """Returns what to multiply choices by under a new authority, or None if it is the same."""
    if old.authority is None or old.authority == new.control.authority or new.signals is None:
        return None
    before, now = (new.signals.actuators.each("authority", x.authority) for x in (old, new.control))
    return (before / now).astype(np.float32)


def rescaled(actor: Actor, factors: np.ndarray, seen: View | None = None) -> Actor:
    """Multiplies the actor's continuous choices by `factors`.

    That is exact only for small ones, since the bounds squash the others. Given a normalized view
    of earlier steps, it shrinks them further until none grows past the largest that there was.
    """

    scaled = _scaled(actor, factors)
    if seen is not None:
        most = factors * _largest_choices(actor, seen)
        for _ in range(_SHRINKINGS):
            scaled = _scaled(scaled, np.minimum(most / _largest_choices(scaled, seen), 1))
    return scaled


def _largest_choices(actor: Actor, seen: View) -> np.ndarray:
    distribution = actor(seen)
    return np.abs(np.asarray(distribution.action(distribution.mode()))).clip(1e-9, 1).max(0)


def _scaled(actor: Actor, factors: np.ndarray) -> Actor:
    if len(places := columns_of(actor.head, 0)) != len(factors):
        raise TenonError(
            "authority can't change for DQN or for a distribution of your own. Keep it, or "
            "train a new agent."
        )
    scale = np.ones(actor.head.size, np.float32)
    scale[places] = factors
    output = actor.torso.output
    scaled = (
        on_device(np.asarray(output.weight) * scale),
        on_device(np.asarray(output.bias) * scale),
    )
    return eqx.tree_at(lambda x: (x.torso.output.weight, x.torso.output.bias), actor, scaled)


def _preferring_the_middle(actor: Actor, head: GreedyHead, interface: Interface) -> Actor:
    """Breaks a new Q-network's ties in favour of no move."""
    if head.grid[0] % 2 == 0:
        raise TenonError(
            f"bins={head.grid[0]} has no bin for leaving the action as it is. Give an odd number."
        )
    branches = head.branches
    middle = np.asarray(branches.options(on_device(np.zeros((1, interface.actions.width)))))[0]
    bias = np.zeros((head.size // head.width, head.width), np.float32)
    bias[np.cumsum(branches.sizes) - branches.sizes + middle, head.value_head.size - 1] = 1e-3
    return eqx.tree_at(lambda x: x.torso.output.bias, actor, on_device(bias.ravel()))


def with_spread(actor: Actor, spread: float) -> Actor:
    """Gives the continuous elements of an ordinary actor this spread in every state."""
    head: Any = actor.head
    log_spread = np.array(max(math.log(spread), -4.9))
    parts = tuple(
        eqx.tree_at(lambda x: x.log_spread, part, on_device(np.full(part.count, log_spread)))
        if type(part) is ContinuousHead and part.log_spread is not None
        else part
        for part in head.parts
    )
    weight, bias = np.array(actor.torso.output.weight), np.array(actor.torso.output.bias)
    places = columns_of(head, -1)
    weight[:, places], bias[places] = 0, ContinuousHead.output_for(log_spread)
    return eqx.tree_at(
        lambda x: (x.head.parts, x.torso.output.weight, x.torso.output.bias),
        actor,
        (parts, on_device(weight), on_device(bias)),
    )


def columns_of(head: Any, which: int) -> list[int]:
    """Returns the output columns of continuous locations (`which=0`) or spreads (`which=-1`)."""
    outputs = stretches(np.arange(head.size), [part.size for part in head.parts])  # type: ignore[arg-type]
    return [
        column
        for part, own in zip(head.parts, outputs, strict=True)
        if type(part) is ContinuousHead and (which == 0 or part.log_spread is None)
        for column in own.reshape(-1, part.count)[which].tolist()
    ]
