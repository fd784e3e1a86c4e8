"""`tenon play`, which shows an agent in a window or records a video."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from tenon.cli import players
from tenon.cli.parser import PLAYER, Parser, episode_options, file_ending_in
from tenon.errors import needing, show
from tenon.settings.values import FPS


def parser() -> Parser:
    parser = Parser(prog="tenon play", description="Watch an agent in a window, or film it.")
    parser.add_argument("path", help=PLAYER)
    parser.episode_flags(episodes=1)
    parser.opponents_flag()
    parser.flag("out", metavar="FILE", help="a .gif or .mp4 to write, instead of opening a window")
    parser.flag("fps", metavar="X", help="steps a second (default: the environment's render_fps)")
    return parser


def run(given: dict[str, Any]) -> None:
    out = file_ending_in(given["out"], ".gif", ".mp4") if "out" in given else None
    fps = FPS.read("fps", given["fps"]) if "fps" in given else None
    if out and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        # MuJoCo's default backend needs a display even to render into an array.
        os.environ.setdefault("MUJOCO_GL", "egl")
    screen: Callable[[float], AbstractContextManager[Callable[[Any], None]]]
    if out:
        with needing("video", "Filming"):
            from tenon.cli.video import filming
        screen = partial(filming, out)
    else:
        with needing("window", "Playing in a window"):
            from tenon.cli.window import showing
        screen = showing
    with needing("video" if out else "window", "Drawing"):
        from tenon.cli.frames import Camera
    from tenon.cli.saved import load_to_play
    from tenon.evaluation.scores import evaluate

    options = {"episodes": 1, "opponents": players.opponents(given.get("seat", []))}
    with (
        load_to_play(given) as agent,
        agent._playing(**options | episode_options(given), watched=True) as (setup, scored),
    ):
        camera = Camera(setup.environment, setup.env_batch)
        with screen(fps or camera.fps) as draw:
            show(evaluate(setup, scored, lambda: draw(camera())))
    if out:
        show(f"Wrote {out}")
