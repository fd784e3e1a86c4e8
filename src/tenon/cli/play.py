"""`tenon play`, which shows an agent in a window, records a video, or lets a person play it."""

import os
import secrets
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from tenon.cli import players
from tenon.cli.parser import PLAYER, Parser, UsageError, episode_options, file_ending_in
from tenon.errors import needing, show
from tenon.settings.players import Name, matching
from tenon.settings.values import FPS

HUMAN = "human"


def parser() -> Parser:
    parser = Parser(prog="tenon play", description="Watch an agent, film it, or play it.")
    parser.add_argument("path", help=PLAYER)
    parser.episode_flags(episodes=1)
    text = (
        f"in a game, another player: random, FILE.py:name, a checkpoint, or {HUMAN} to type moves"
    )
    parser.players_flag("seat", text)
    parser.flag("out", metavar="FILE", help="a .gif or .mp4 to write, instead of opening a window")
    parser.flag("fps", metavar="X", help="steps a second (default: the environment's render_fps)")
    return parser


def run(given: dict[str, Any]) -> None:
    seats = [each.partition("=") for each in given.get("seat", [])]
    if people := [key for key, _, player in seats if player.lower() == HUMAN]:
        others = ["".join(each) for each in seats if each[0] not in people]
        _play_at_the_terminal(given, people, others)
    else:
        _watch(given)


def _play_at_the_terminal(given: dict[str, Any], people: list[str], others: list[str]) -> None:
    for name in given.keys() & {"out", "fps"}:
        raise UsageError(f"--{name} can't go with a human player, who types. Leave it out.")
    from tenon.cli.human import Typist
    from tenon.cli.saved import load_to_play
    from tenon.evaluation.scores import evaluate

    # A person who plays again expects other cards.
    options: Any = {"episodes": 1, "seed": secrets.randbits(31)} | episode_options(given)
    opponents = players.opponents([*others, *(f"{key}=random" for key in people)])
    with (
        load_to_play(given) as agent,
        agent._playing(**options, opponents=opponents, watched=True) as (setup, _),
    ):
        specs, env = setup.env_batch.specs, setup.environment.first()
        typists = {x: Typist(x, specs[x].interface, env) for x in matching(people, list(specs))}

        def lines_of(returns: Mapping[Name, float]) -> list[str]:
            return [f"{name}{' (you)' * (name in typists)}: {x:g}" for name, x in returns.items()]

        def announce(returns: Mapping[Name, float]) -> None:
            next(iter(typists.values())).show_the_end()
            show("", *lines_of(returns))

        seated = setup._replace(players={**setup.players, **typists})
        result = evaluate(seated, [*typists], announce=announce)
    if (games := len(result.returns)) > 1:
        totals = {name: sum(own.returns) for name, own in result.by_agent.items()}
        show("", f"In all {games} games:", *lines_of(totals))


def _watch(given: dict[str, Any]) -> None:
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
