"""Renders an environment's frames for a window or a video."""

import textwrap
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.text import Text

from tenon.envs.atari import Atari
from tenon.envs.batch import EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.faults import blame
from tenon.envs.kinds import core_of
from tenon.errors import TenonError

_RENDER = "The environment's render"
_LEAST_SIDE, _LONGEST_ZOOMED = 400, 1200
_COLUMNS, _LINES = 52, 18
_DEFAULT_FPS, _ATARI_FPS = 10, 60


class Camera:
    """Captures an environment's rendered image or text, or else prints its observation."""

    def __init__(self, environment: Environment, env_batch: EnvBatch) -> None:
        if env_batch.size > 1:
            raise TenonError("One environment can be shown, and not a vector. Pass a single one.")
        self._env, self._env_batch = environment.first(), env_batch
        metadata = getattr(self._env, "metadata", {})
        self.fps: float = metadata.get("render_fps") or _DEFAULT_FPS
        if isinstance(self._env, Atari):
            self.fps = _ATARI_FPS / self._env.arguments["frameskip"]
        for mode in ("ansi", "rgb_array"):
            if mode in metadata.get("render_modes", ()):
                # Set it even if the user's function made the environment without a render mode.
                core_of(self._env).render_mode = mode

    def __call__(self) -> np.ndarray:
        """Returns the current frame, as bytes of the shape `[height, width, 3]`."""
        try:
            frame = self._env.render() if getattr(self._env, "render_mode", None) else None
        except Exception as error:
            raise TenonError(
                f"{blame(_RENDER, error)}. If it must be made to render, add render_mode="
                f"{self._env.render_mode} to --env-kwargs."
            ) from error
        if isinstance(self._env, Atari):
            # The Atari environment can't render, so show the agent's newest frame.
            frame = self._env_batch.seen()[None].observation[0][0, -1]
        if not isinstance(frame, np.ndarray):
            frame = _typeset(frame if isinstance(frame, str) else self._observations())
        shorter, longer = sorted((colours := _colours(frame)).shape[:2])
        zoom = max(min(round(_LEAST_SIDE / shorter), _LONGEST_ZOOMED // longer), 1)
        return colours.repeat(zoom, 0).repeat(zoom, 1)

    def _observations(self) -> str:
        lines = []
        for name, view in self._env_batch.seen().items():
            leaves = self._env_batch.specs[name].interface.observations.leaves
            lines += [] if name is None else [str(name)]
            with np.printoptions(precision=3, suppress=True, threshold=40):
                pairs = zip(leaves, view.observation, strict=True)
                lines += [f"{leaf.name}: {leaf.member(stored[0])}" for leaf, stored in pairs]
        return "\n".join(textwrap.fill(line, _COLUMNS) for line in lines)


def _colours(frame: np.ndarray) -> np.ndarray:
    if frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,), (4,)) or not frame.size:
        raise TenonError(
            f"{_RENDER} gave an array of shape {frame.shape}. Return [height, width, 3] bytes."
        )
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = 255 * frame
    colours = np.atleast_3d(frame)[..., :3].clip(0, 255).astype(np.uint8)
    return np.broadcast_to(colours, (*frame.shape[:2], 3))


def _typeset(text: str) -> np.ndarray:
    """Draws text as an image, in Pillow's fixed-width font, which has only Latin-1."""
    font: Any = ImageFont.load_default_imagefont()
    lines = Text.from_ansi(text).plain.encode("latin-1", "replace").decode("latin-1").splitlines()
    *_, width, height = font.getbbox("M")
    size = max([_COLUMNS, *map(len, lines)]) + 2, max(_LINES, len(lines)) + 2
    picture = Image.new("L", (width * size[0], height * size[1]))
    for number, line in enumerate(lines, 1):
        ImageDraw.Draw(picture).text((width, number * height), line, 255, font)
    return np.asarray(picture)
