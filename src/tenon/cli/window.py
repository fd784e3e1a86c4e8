"""A window that shows images, and takes key presses."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from tenon.errors import TenonError, brief

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_POLL_SECONDS = 0.005


class _Closed(BaseException):
    """Raised when the person closes the window."""


class Window:
    """A pygame window. Closing it, or pressing Escape, ends the `with` block."""

    def __init__(self, remedy: str) -> None:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise TenonError(f"No window can be opened: {error}. {remedy}") from None
        # Without a display, SDL falls back to a driver that shows nothing.
        is_blind = pygame.display.get_driver() in ("offscreen", "dummy")
        if is_blind and "SDL_VIDEODRIVER" not in os.environ:
            raise TenonError(f"No window can be opened, since there is no screen. {remedy}")
        self.held: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> bool:
        pygame.display.quit()
        return kind is _Closed

    def show(self, frame: np.ndarray, caption: str = "Tenon") -> None:
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != image.get_size():
            window = pygame.display.set_mode(image.get_size())
        window.blit(image, (0, 0))
        pygame.display.set_caption(caption)
        pygame.display.flip()

    def wait(self, until: float) -> set[str]:
        """Waits until that `time.monotonic`, and returns the keys pressed since the last call."""
        pressed = self._poll()
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            pressed |= self._poll()
        return pressed

    def require_key(self, name: str) -> None:
        try:
            known = pygame.key.name(pygame.key.key_code(name)) == name
        except ValueError:
            known = False
        if not known or name == "escape":
            raise TenonError(
                f"There is no key {brief(name)} to play with. Use a letter, a digit, left, right, "
                "up, down, space or return, or none for when no key is held."
            )

    def _poll(self) -> set[str]:
        pressed = set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                raise _Closed
            if event.type == pygame.KEYDOWN:
                pressed.add(name := pygame.key.name(event.key))
                self.held.add(name)
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            elif event.type == pygame.WINDOWEXPOSED:
                pygame.display.flip()
        return pressed


@contextmanager
def showing(fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    with Window("Pass --out FILE.gif or FILE.mp4 to write a video instead.") as window:
        due = 0.0

        def show(image: np.ndarray) -> None:
            nonlocal due
            window.wait(due)
            due = time.monotonic() + 1 / fps
            window.show(image)

        yield show
