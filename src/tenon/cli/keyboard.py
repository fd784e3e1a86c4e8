"""Lets a person play at the keyboard."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenon.cli import keys
from tenon.cli.frames import Camera
from tenon.cli.window import Window
from tenon.datasets.demonstrations.episode import Episode
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.envs.games.declarations import is_aec
from tenon.errors import TenonError
from tenon.evaluation.plan import EpisodePlan
from tenon.evaluation.recording import record, recorded_agents
from tenon.evaluation.scores import EvaluationSetup
from tenon.replay.trajectory import View
from tenon.rollout.players import BehaviourPlayer
from tenon.seats.arranging import arrange, with_opponents
from tenon.seats.seat import recording_interface
from tenon.settings.players import Name, RandomPlayer, listed
from tenon.spaces.interface import Interface
from tenon.training.saved_agents import saved_agent

_FRAMES_BETWEEN_EPISODES = 5
_SECONDS_BETWEEN_LOOKS = 0.005


class Keyboard:
    """Records a person playing every agent that `opponents` doesn't cover.

    `name` selects the agents that are recorded.
    """

    def __init__(
        self, environment: Environment, opponents: Mapping[str, Any] | None, name: str | None
    ) -> None:
        self._environment, spaces = environment, environment.spaces()
        self._seating = unseated = arrange(RandomPlayer(), environment, 1, 0, None)
        if opponents:
            opened = {
                key: saved_agent("A player", each) if isinstance(each, str) else each
                for key, each in opponents.items()
            }
            self._seating = with_opponents(unseated, opened)
        self._played = [x for x in spaces if self._seating.seat_of[x] is unseated.seat_of[x]]
        if not self._played:
            raise TenonError("--seat leaves you no agent to play. Leave one out of it.")
        first = self._played[0]
        if others := [x for x in self._played if not spaces[x].is_same(spaces[first])]:
            raise TenonError(
                f"You would play {first} and {listed(others)}, whose spaces differ. Give some of "
                f"them another player, as with --seat {others[0]}=random."
            )
        self._recorded = self._played if name is None else recorded_agents(spaces, name)
        self.interface = recording_interface(spaces[self._recorded[0]])
        """The interface of the recorded agents."""

    def play(
        self, plan: EpisodePlan, assignments: Sequence[str], fps: float, deterministic: bool | None
    ) -> Iterator[Episode]:
        """Yields the episodes played. Closing the window ends play, and drops the open episode."""
        environment, seating = self._environment, self._seating
        interface = recording_interface(environment.spaces()[self._played[0]])
        key_map = keys.key_map(assignments, interface)
        specs = seating.specs(training=False) | dict.fromkeys(self._played, AgentSpec(interface))
        env_batch = plan.open(environment, specs, 1)
        camera = Camera(environment, env_batch)
        takes_turns = len(self._played) > 1 or is_aec(environment.first())
        with Window("Record on a machine with a screen, or record an agent.") as window:
            person = _Person(window, camera, interface, key_map, fps, takes_turns)
            print(
                f"Keys: {keys.describe(key_map, interface)}. Escape or closing the window ends "
                "early."
            )
            players = seating.players(deterministic) | {
                name: BehaviourPlayer(partial(person.move, name), interface.actions, True)
                for name in self._played
            }
            setup = EvaluationSetup(
                players=players, environment=environment, env_batch=env_batch, plan=plan
            )
            for episode in record(setup, self._recorded):
                yield episode
                person.wait_for_a_key()


class _Person:
    """A player that reads the keys once per frame, and waits until they give a legal action.

    With `takes_turns`, each move needs a new key press. A held key would otherwise play every turn.
    """

    def __init__(
        self,
        window: Window,
        camera: Camera,
        interface: Interface,
        key_map: keys.KeyMap,
        fps: float,
        takes_turns: bool,
    ) -> None:
        self._window, self._camera = window, camera
        self._interface, self._keys, self._period = interface, key_map, 1 / fps
        self._takes_turns, self._due = takes_turns, 0.0
        self._is_waiting = True
        for name in frozenset().union(*key_map):
            window.require_key(name)

    def wait_for_a_key(self) -> None:
        """Pauses until a key is pressed, so that an episode doesn't start too early."""
        self._is_waiting = True
        self._due = time.monotonic() + _FRAMES_BETWEEN_EPISODES * self._period

    def move(self, name: Name, view: View, rng: np.random.Generator | None) -> np.ndarray:
        """Waits for a legal key, and returns its action. With `name` bound, it is a `Behaviour`."""
        window = self._window
        caption = "Tenon: press a key to begin" if self._is_waiting else "Tenon"
        window.show(self._camera(), f"Tenon: {name} to move" if self._takes_turns else caption)
        if self._is_waiting and time.monotonic() < self._due:
            window.wait(self._due)
        while True:
            # A tap may begin and end within one frame.
            pressed = window.wait(self._due)
            if pressed or (not self._takes_turns and (window.held or not self._is_waiting)):
                self._is_waiting = False
                for action in keys.actions_for(pressed | window.held, pressed, self._keys):
                    if self._is_legal(action, view):
                        self._due = time.monotonic() + self._period
                        return action
            self._due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def _is_legal(self, action: np.ndarray, view: View) -> bool:
        reader = self._interface.given_actions
        try:
            if view.mask is not None:
                (member,) = self._interface.actions.members(action)
                reader.require_legal(reader.read(member), view.mask)
        except TenonError:
            return False
        return True
