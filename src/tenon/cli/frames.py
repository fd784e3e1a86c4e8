"""Pictures of an environment, for a window or a video."""

import textwrap
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.text import Text

from tenon.collection.atari import Atari
from tenon.collection.environment import Environment
from tenon.collection.faults import blaming
from tenon.collection.kinds import core_of
from tenon.collection.stage import Stage
from tenon.errors import TenonError

_LEAST_SIDE = 400
_COLUMNS, _LINES = 52, 18
_DEFAULT_FPS, _ATARI_FPS = 10, 60


class Camera:
    """It shows the environment's own picture or text, or else the observation."""

    def __init__(self, environment: Environment, stage: Stage) -> None:
        if stage.size > 1:
            raise TenonError("One environment can be shown, and not a vector. Pass a single one.")
        self._env, self._stage = environment.first(), stage
        metadata = getattr(self._env, "metadata", {})
        self.fps: float = metadata.get("render_fps") or _DEFAULT_FPS
        if isinstance(self._env, Atari):
            self.fps = _ATARI_FPS / self._env.arguments["frameskip"]
        for mode in ("ansi", "rgb_array"):
            if mode in metadata.get("render_modes", ()):
                # Also where the user's function has made it with none.
                core_of(self._env).render_mode = mode

    def __call__(self) -> np.ndarray:
        """`[height, width, 3]` bytes."""
        with blaming("The environment's render"):
            frame = self._env.render() if getattr(self._env, "render_mode", None) else None
        if isinstance(self._env, Atari):
            # Its consoles can't render, so this is the agent's newest frame.
            frame = self._stage.seen()[None].observation[0][0, -1]
        if not isinstance(frame, np.ndarray):
            frame = _typeset(frame if isinstance(frame, str) else self._observations())
        colours = np.broadcast_to(np.atleast_3d(frame)[..., :3], (*frame.shape[:2], 3))
        zoom = max(round(_LEAST_SIDE / min(frame.shape[:2])), 1)
        return colours.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)

    def _observations(self) -> str:
        lines = []
        for name, view in self._stage.seen().items():
            leaves = self._stage.roles[name].interface.observations.leaves
            lines += [] if name is None else [str(name)]
            with np.printoptions(precision=3, suppress=True, threshold=40):
                pairs = zip(leaves, view.observation, strict=True)
                lines += [f"{leaf.name}: {leaf.member(stored[0])}" for leaf, stored in pairs]
        return "\n".join(textwrap.fill(line, _COLUMNS) for line in lines)


def _typeset(text: str) -> np.ndarray:
    """In Pillow's own font of fixed width, which has only Latin-1."""
    font: Any = ImageFont.load_default_imagefont()
    lines = Text.from_ansi(text).plain.encode("latin-1", "replace").decode("latin-1").splitlines()
    *_, width, height = font.getbbox("M")
    size = max([_COLUMNS, *map(len, lines)]) + 2, max(_LINES, len(lines)) + 2
    picture = Image.new("L", (width * size[0], height * size[1]))
    for number, line in enumerate(lines, 1):
        ImageDraw.Draw(picture).text((width, number * height), line, 255, font)
    return np.asarray(picture)
