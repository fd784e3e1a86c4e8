"""A person as a player."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from tenon.cli import keys
from tenon.cli.frames import Camera
from tenon.cli.window import Window
from tenon.data.demonstrations.episode import Episode
from tenon.data.trajectory import View
from tenon.envs.batch import AgentSpec
from tenon.envs.environment import Environment
from tenon.errors import TenonError
from tenon.rollout.evaluation import EpisodePlan
from tenon.rollout.players import BehaviourPlayer
from tenon.rollout.recording import record, require_one_agent
from tenon.rollout.seats.seat import plain_interface
from tenon.spaces.interface import Interface

_FRAMES_BETWEEN_EPISODES = 5
_SECONDS_BETWEEN_LOOKS = 0.005


def played_episodes(
    environment: Environment, plan: EpisodePlan, assignments: Sequence[str], fps: float
) -> Iterator[Episode]:
    """Ends early, without the open episode, if the window is closed."""
    spaces = environment.spaces()
    require_one_agent(spaces)
    interface = plain_interface(spaces[None], [None])
    key_map = keys.key_map(assignments, interface)
    env_batch = plan.open(environment, {None: AgentSpec(interface)}, 1)
    camera = Camera(environment, env_batch)
    with Window("Record on a machine with a screen, or record an agent.") as window:
        person = _Person(window, camera, interface, key_map, fps)
        print(
            f"Keys: {keys.describe(key_map, interface)}. Escape or closing the window ends early."
        )
        for episode in record(BehaviourPlayer(person, interface.actions, True), env_batch, plan):
            yield episode
            person.wait_for_a_key()


class _Person:
    """A behaviour. It moves once a frame, and waits where the keys stand for no legal action."""

    def __init__(
        self, window: Window, camera: Camera, interface: Interface, key_map: keys.KeyMap, fps: float
    ) -> None:
        self._window, self._camera = window, camera
        self._interface, self._keys, self._period = interface, key_map, 1 / fps
        self._due = 0.0
        self._is_waiting = True
        for name in frozenset().union(*key_map):
            window.require_key(name)

    def wait_for_a_key(self) -> None:
        """So that an episode doesn't run away before the person is ready."""
        self._is_waiting = True
        self._due = time.monotonic() + _FRAMES_BETWEEN_EPISODES * self._period

    def __call__(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        window = self._window
        window.show(self._camera(), "Tenon: press a key to begin" if self._is_waiting else "Tenon")
        if self._is_waiting and time.monotonic() < self._due:
            window.wait(self._due)
        while True:
            # A tap may begin and end within one frame.
            pressed = window.wait(self._due)
            if pressed or window.held or not self._is_waiting:
                self._is_waiting = False
                action = keys.action_for(pressed | window.held, pressed, self._keys)
                if action is not None and self._is_legal(action, view):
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
