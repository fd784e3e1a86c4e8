"""Playing episodes, and keeping them as demonstrations."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tenon.data.demonstrations.episode import Episode
from tenon.data.trajectory import stacked
from tenon.envs.batch import EnvBatch
from tenon.envs.single_agent import Move, SingleAgentBatch
from tenon.errors import TenonError
from tenon.rollout.evaluation import EpisodePlan
from tenon.rollout.players import Player
from tenon.settings.players import Name
from tenon.spaces.interface import Interface
from tenon.spaces.varying import loose


def require_one_agent(names: Iterable[Name]) -> None:
    if list(names) != [None]:
        raise TenonError(
            "Recording is for environments with one agent. In a game, collect an agent's own "
            "observations and actions, and build tenon.Demonstrations from them."
        )


def record(player: Player, source: EnvBatch, plan: EpisodePlan) -> Iterator[Episode]:
    """The episodes that an evaluation with this plan plays, each round's as soon as it is over."""
    assert isinstance(source, SingleAgentBatch)
    unfinished = 0
    for count in plan.rounds(source):
        moves = list(source.moves(count, player, plan.rng, plan.cap))
        for slot in range(count):
            own = [move for move in moves if move.active[slot]]
            unfinished += not (own[-1].outcome.terminated[slot] or own[-1].outcome.truncated[slot])
            yield _episode(own, slot, source.interface)
    plan.warn_of(unfinished)


def _episode(moves: Sequence[Move], slot: int, interface: Interface) -> Episode:
    views = [*(move.view for move in moves), moves[-1].outcome.view]
    view = stacked([each.rows(slice(slot, slot + 1)) for each in views], len(views))
    actions, rows = interface.actions, np.array([move.action[slot] for move in moves])
    return Episode(
        interface.observations.raw(view.observation),
        loose(actions.members(rows)) if actions.has_alternatives else actions.batch(rows),
        np.array([move.outcome.reward[slot] for move in moves]),
        bool(moves[-1].outcome.terminated[slot]),
        None if interface.mask_in_observation else view.mask,
    )
