"""Playing episodes, and keeping them as demonstrations."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tenon.data.demonstrations.demonstrations import Demonstrations, gathered
from tenon.data.demonstrations.episode import Episode
from tenon.data.trajectory import stacked
from tenon.envs.batch import EnvBatch
from tenon.envs.single_agent import SingleAgentBatch
from tenon.errors import TenonError
from tenon.rollout.evaluation import EpisodePlan, EvaluationSetup
from tenon.rollout.players import Player
from tenon.rollout.playing import Step, episode_steps
from tenon.settings.players import Name
from tenon.spaces.interface import Interface
from tenon.spaces.varying import loose


def require_one_agent(names: Iterable[Name]) -> None:
    if list(names) != [None]:
        raise TenonError(
            "Recording is for environments with one agent. In a game, collect an agent's own "
            "observations and actions, and build tenon.Demonstrations from them."
        )


def demonstrations_of(setup: EvaluationSetup, name: Any) -> Demonstrations:
    require_one_agent(setup.players)
    played = record(setup.players[None], setup.env_batch, setup.plan)
    return gathered(played, setup.env_batch.specs[None].interface.spaces)


def record(player: Player, envs: EnvBatch, plan: EpisodePlan) -> Iterator[Episode]:
    """The episodes that an evaluation with this plan plays, each round's as soon as it is over."""
    assert isinstance(envs, SingleAgentBatch)
    unfinished = 0
    for count in plan.rounds(envs):
        steps = list(episode_steps(envs, count, player, plan.rng, plan.cap))
        for slot in range(count):
            own = [step for active, step in steps if active[slot]]
            unfinished += not own[-1].result.ended[slot]
            yield _episode(own, slot, envs.interface)
    plan.warn_of(unfinished)


def _episode(steps: Sequence[Step], slot: int, interface: Interface) -> Episode:
    views = [*(step.view for step in steps), steps[-1].result.view]
    view = stacked([each.rows(slice(slot, slot + 1)) for each in views], len(views))
    actions = interface.actions
    rows = np.array([step.rows[slot, : actions.width] for step in steps])
    return Episode(
        interface.observations.raw(view.observation),
        loose(actions.members(rows)) if actions.has_alternatives else actions.batch(rows),
        np.array([step.result.reward[slot] for step in steps]),
        bool(steps[-1].result.terminated[slot]),
        None if interface.mask_in_observation else view.mask,
    )
