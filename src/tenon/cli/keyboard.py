"""A person as a player: a window that shows the environment, and takes key presses."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tenon.cli import keys
from tenon.collection.atari import Atari
from tenon.collection.environment import Environment
from tenon.collection.faults import blaming
from tenon.collection.players import BehaviourPlayer
from tenon.collection.stage import Role
from tenon.demonstrations import columns
from tenon.demonstrations.episode import Episode
from tenon.errors import TenonError, brief, missing_extra
from tenon.experience.trajectory import View
from tenon.runs.evaluation import Plan
from tenon.runs.recording import record, require_one_agent
from tenon.settings import Algorithm
from tenon.spaces.interface import Interface
from tenon.spaces.sizing import roomy

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
try:
    import pygame
except ImportError:
    raise missing_extra("Playing at the keyboard", "window") from None

_POLL_SECONDS = 0.005
_FRAMES_BETWEEN_EPISODES = 5
_LEAST_SIDE = 400
_TEXT_SIZE = (640, 400)


class _Closed(BaseException):
    """The person has closed the window."""


def played_episodes(
    environment: Environment, plan: Plan, assignments: Sequence[str], fps: float
) -> Iterator[Episode]:
    """Ends early, without the open episode, if the window is closed."""
    spaces = environment.spaces()
    require_one_agent(spaces)
    interface = Interface(*spaces[None], roomy(spaces[None].observation, Algorithm(network="mlp")))
    key_map = keys.key_map(assignments, interface)
    stage = plan.open(environment, {None: Role(interface)}, 1)
    if stage.size > 1:
        raise TenonError("A person can play one environment, not a vector. Pass a single one.")
    person = _Person(environment.first(), interface, key_map, fps)
    print(f"Keys: {keys.describe(key_map, interface)}. Escape or closing the window ends early.")
    try:
        with suppress(_Closed):
            for episode in record(BehaviourPlayer(person, interface.actions, True), stage, plan):
                yield episode
                person.wait_for_a_key()
    finally:
        pygame.display.quit()


class _Person:
    """A behaviour. It moves once a frame, and waits where the keys stand for no legal action."""

    def __init__(self, env: Any, interface: Interface, key_map: keys.KeyMap, fps: float) -> None:
        self._env, self._interface, self._keys, self._period = env, interface, key_map, 1 / fps
        self._held: set[str] = set()
        self._due = 0.0
        self._is_waiting = True
        _open_display()
        for name in frozenset().union(*key_map):
            _require_key(name)
        if "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ()):
            # Also where the user's function has made it with none.
            getattr(env, "unwrapped", env).render_mode = "rgb_array"

    def wait_for_a_key(self) -> None:
        """So that an episode doesn't run away before the person is ready."""
        self._is_waiting = True
        self._due = time.monotonic() + _FRAMES_BETWEEN_EPISODES * self._period

    def __call__(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        self._show(view)
        pressed: set[str] = set()
        while True:
            # A tap may begin and end within one frame.
            pressed |= self._poll()
            if self._is_waiting and time.monotonic() < self._due:
                pressed.clear()
            if time.monotonic() >= self._due and (pressed or self._held or not self._is_waiting):
                self._is_waiting = False
                action = keys.action_for(pressed | self._held, pressed, self._keys)
                if action is not None and self._is_legal(action, view):
                    self._due = time.monotonic() + self._period
                    return action
                pressed.clear()
            time.sleep(_POLL_SECONDS)

    def _poll(self) -> set[str]:
        """The keys that have gone down since the last call."""
        pressed = set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                raise _Closed
            if event.type == pygame.KEYDOWN:
                pressed.add(name := pygame.key.name(event.key))
                self._held.add(name)
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))
            elif event.type == pygame.WINDOWEXPOSED:
                pygame.display.flip()
        return pressed

    def _is_legal(self, action: np.ndarray, view: View) -> bool:
        reader = self._interface.given_actions
        try:
            if view.mask is not None:
                (member,) = self._interface.actions.members(action)
                reader.require_legal(reader.read(member), view.mask)
        except TenonError:
            return False
        return True

    def _show(self, view: View) -> None:
        with blaming("The environment's render"):
            frame = self._env.render() if getattr(self._env, "render_mode", None) else None
        if isinstance(self._env, Atari):
            # Its consoles can't render, so the person sees the agent's newest frame.
            frame = view.observation[0][0, -1]
        if isinstance(frame, np.ndarray):
            colours = np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
            picture = pygame.surfarray.make_surface(colours.swapaxes(0, 1).astype(np.uint8))
            picture = pygame.transform.scale_by(picture, max(_LEAST_SIDE // max(frame.shape), 1))
        else:
            seen = self._interface.observations.raw(view.observation)
            text = frame or brief(columns.apply(lambda leaf: leaf.tolist()[0], seen))
            picture = pygame.Surface(_TEXT_SIZE)
            font = pygame.font.Font(None, 28)
            picture.blit(font.render(str(text), True, "white", None, _TEXT_SIZE[0] - 20), (10, 10))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != picture.get_size():
            window = pygame.display.set_mode(picture.get_size())
        window.blit(picture, (0, 0))
        pygame.display.set_caption("Tenon: press a key to begin" if self._is_waiting else "Tenon")
        pygame.display.flip()


def _open_display() -> None:
    remedy = "Record on a machine with a screen, or record an agent."
    try:
        pygame.display.init()
    except pygame.error as error:
        raise TenonError(f"No window can be opened: {error}. {remedy}") from None
    # Without a screen SDL falls back to a driver that shows nothing, and no key would ever come.
    if (
        pygame.display.get_driver() in ("offscreen", "dummy")
        and "SDL_VIDEODRIVER" not in os.environ
    ):
        raise TenonError(f"No window can be opened, since there is no screen. {remedy}")
    pygame.font.init()


def _require_key(name: str) -> None:
    try:
        known = pygame.key.name(pygame.key.key_code(name)) == name
    except ValueError:
        known = False
    if not known or name == "escape":
        raise TenonError(
            f"There is no key {brief(name)} to play with. Use a letter, a digit, left, right, up, "
            "down, space or return, or none for when no key is held."
        )
