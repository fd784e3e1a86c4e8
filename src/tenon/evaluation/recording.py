"""Plays episodes and records them as demonstrations."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.demonstrations import Demonstrations, gathered
from tenon.datasets.demonstrations.episode import Episode
from tenon.envs.batch import Turn
from tenon.envs.games.adapter import AgentEpisode
from tenon.envs.games.batch import MultiAgentBatch
from tenon.envs.single_agent import SingleAgentBatch
from tenon.errors import TenonError
from tenon.evaluation.scores import EvaluationSetup
from tenon.multi_agent.turns import GamePlay
from tenon.replay.trajectory import View, stacked
from tenon.rollout.playing import Step, episode_steps
from tenon.seats.seat import recording_interface
from tenon.settings.players import Name, listed, matching
from tenon.spaces.interface import Interface, SpacePair
from tenon.spaces.varying import Unread, loose

_Recorded = tuple[list[Episode], bool]
"""The recordings from one episode of the environment, and whether it was cut at the step limit."""


def demonstrations_of(setup: EvaluationSetup, name: Any) -> Demonstrations:
    specs = setup.env_batch.specs
    names = recorded_agents({agent: spec.interface.spaces for agent, spec in specs.items()}, name)
    if not (played := list(record(setup, names))):
        who = "The agent" if names == [None] else listed(names)
        raise TenonError(f"{who} made no move to record. Play more episodes, or longer ones.")
    return together(played, specs[names[0]].interface)


def recorded_agents(spaces: Mapping[Name, SpacePair], name: Any) -> list[Name]:
    """Returns the agents that match `name`, or all if it is None. Their spaces must be equal."""
    names = list(spaces) if name is None else matching(name, list(spaces))
    if others := [each for each in names if not spaces[each].is_same(spaces[names[0]])]:
        raise TenonError(
            f"Demonstrations have one pair of spaces, and those of {names[0]} differ from those "
            f"of {listed(others)}. Choose whom to record with name=, or in a command with --name."
        )
    return names


def together(episodes: Sequence[Episode], interface: Interface) -> Demonstrations:
    """Builds `Demonstrations`. If only some episodes have masks, the rest allow every action."""
    if any(each.masks is not None for each in episodes):
        episodes = [
            replace(each, masks=np.ones((len(each), interface.masks.size), bool))
            if each.masks is None
            else each
            for each in episodes
        ]
    return gathered(episodes, interface.spaces)


def record(setup: EvaluationSetup, names: Sequence[Name]) -> Iterator[Episode]:
    """Yields the episodes that an evaluation would play, as each round of them ends."""
    envs, plan, unfinished = setup.env_batch, setup.plan, 0
    play_round: Any = (
        partial(_lives_in_games, setup, names) if None not in names else partial(_episodes, setup)
    )
    for episodes, was_cut in plan.play(envs, play_round):
        unfinished += was_cut
        yield from episodes
    plan.warn_of(unfinished)


def _episodes(setup: EvaluationSetup, count: int) -> list[_Recorded | None]:
    players, _, envs, plan = setup
    assert isinstance(envs, SingleAgentBatch)
    steps = list(episode_steps(envs, count, players[None], plan.rng, plan.cap))
    failed = {slot for _, step in steps for slot in step.result.failed}

    def recorded(slot: int) -> _Recorded:
        own = [step for active, step in steps if active[slot]]
        return [_episode(own, slot, envs.interface)], not own[-1].result.ended[slot]

    return [None if slot in failed else recorded(slot) for slot in range(count)]


def _episode(steps: Sequence[Step], slot: int, interface: Interface) -> Episode:
    views = [*(step.view for step in steps), steps[-1].result.view]
    actions = interface.actions
    rows = np.array([step.rows[slot, : actions.width] for step in steps])
    return _episode_of(
        [each.rows(slice(slot, slot + 1)) for each in views],
        loose(actions.members(rows)) if actions.has_alternatives else actions.batch(rows),
        [step.result.reward[slot] for step in steps],
        bool(steps[-1].result.terminated[slot]),
        interface,
    )


def _episode_of(
    views: Sequence[View],
    actions: columns.Columns,
    rewards: Sequence[float],
    terminated: bool,
    interface: Interface,
) -> Episode:
    view = stacked(views, len(views))
    masks = None if interface.mask_in_observation else view.mask
    seen = interface.observations.raw(view.observation)
    return Episode(seen, actions, np.array(rewards), terminated, masks)


@dataclass
class _Life:
    """An agent's moves in a game, from joining to leaving."""

    interface: Interface
    is_unread: bool
    """Whether its player's views lack the leaves whose size varies."""
    views: list[View] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False

    def see(self, turn: Turn) -> None:
        read = self.interface.observations.read
        seen = read(turn.observation) if self.is_unread else turn.view.observation
        self.views.append(View(seen, turn.view.mask))
        self.rewards += [] if turn.is_first else [turn.reward]

    def end(self, life: AgentEpisode, view: View | None, terminated: bool) -> None:
        """Ends the episode. `view` is the final view, or the last turn's if the game gave none."""
        if len(self.rewards) < len(self.actions):
            self.rewards.append(life.unpaid)
            if view is not None and view is not life.view and not self.is_unread:
                self.views.append(View(view.observation, view.mask))
        self.terminated = terminated

    def episode(self) -> Episode:
        is_loose = self.interface.actions.has_alternatives
        actions = loose(self.actions) if is_loose else columns.of(self.actions, "action")
        return _episode_of(self.views, actions, self.rewards, self.terminated, self.interface)


def _lives_in_games(
    setup: EvaluationSetup, names: Iterable[Name], count: int
) -> list[_Recorded | None]:
    """Plays `count` games, and returns the episodes of each game in order of agent."""
    envs = setup.env_batch
    assert isinstance(envs, MultiAgentBatch)
    readers = {name: _reader(envs.specs[name].interface) for name in names}
    lives = {(slot, name): list[_Life]() for slot in range(count) for name in readers}

    def note_turns(slot: int) -> None:
        for turn in (each for each in envs.games[slot].turns if each.name in readers):
            if turn.is_first:
                lives[slot, turn.name].append(_Life(*readers[turn.name]))
            lives[slot, turn.name][-1].see(turn)

    def end(slot: int, life: AgentEpisode, view: View | None, terminated: bool) -> None:
        if life.name in readers and life.moves:
            lives[slot, life.name][-1].end(life, view, terminated)

    play, running = GamePlay(envs), list(range(count))
    for slot in running:
        note_turns(slot)
    for _ in range(setup.plan.cap):
        moves = play.choose(dict.fromkeys(running, setup.players), setup.plan.rng)
        for slot, own in moves.items():
            for turn, move in zip(envs.games[slot].turns, own, strict=True):
                if turn.name in readers:
                    # The game may modify an action in place.
                    lives[slot, turn.name][-1].actions.append(copy.deepcopy(move.action))
        for slot, endings in play.step(moves).items():
            for ending in endings:
                end(slot, ending.life, ending.view, ending.terminated)
            note_turns(slot)
        if not (running := [slot for slot in running if envs.games[slot].turns]):
            break
    for slot in running:
        for unfinished in envs.games[slot].lives:
            end(slot, unfinished, None, terminated=False)
    return [
        None
        if envs.games[slot].has_failed
        else (
            [x.episode() for name in readers for x in lives[slot, name] if x.actions],
            slot in running,
        )
        for slot in range(count)
    ]


def _reader(interface: Interface) -> tuple[Interface, bool]:
    is_unread = any(isinstance(leaf, Unread) for leaf in interface.observations.leaves)
    return recording_interface(interface.spaces) if is_unread else interface, is_unread
