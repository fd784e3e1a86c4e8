"""`tenon record`, which saves episodes as demonstrations."""

import tempfile
from pathlib import Path
from typing import Any

from tenon.cli import players
from tenon.cli.parser import PLAYER, Parser, UsageError, episode_options
from tenon.errors import TenonError, needing, show
from tenon.settings.config import read_kwargs
from tenon.settings.values import FPS, PATH
from tenon.storage.files import writing

DEFAULT_EPISODES = 10
DEFAULT_FPS = 10


def parser() -> Parser:
    parser = Parser(
        prog="tenon record",
        usage="tenon record [PATH] [--env ENV] [--episodes N] --out FILE [options]",
        description="Save episodes as demonstrations, played by an agent or at the keyboard.",
    )
    parser.add_argument("path", nargs="?", help=f"{PLAYER}; without one, you play")
    parser.episode_flags(DEFAULT_EPISODES)
    parser.opponents_flag()
    parser.flag(
        "name",
        metavar="AGENT",
        help="in a game, whom to record, by name or pattern (default: all, or all that you play)",
    )
    parser.flag("out", metavar="FILE", required=True, help="a .npz file, or a Minari name: NAME-v0")
    parser.flag("overwrite", action="store_true", help="replace the .npz file")
    parser.flag(
        "keys",
        nargs="+",
        action="extend",
        metavar="KEY=ACTION",
        help="such as left=0 right=2 none=1 left+up=3 (default: the arrow keys)",
    )
    parser.flag("fps", metavar="X", help=f"steps a second at the keyboard (default: {DEFAULT_FPS})")
    return parser


def run(given: dict[str, Any]) -> None:
    out = PATH.read("out", given["out"])
    others = ["keys", "fps"] if "path" in given else ["part"]
    if not given.keys() & {"path", "seat"}:
        others += ["stochastic", "deterministic"]
    for name in given.keys() & others:
        needs = "the keyboard, not an agent" if "path" in given else "an agent"
        raise UsageError(f"--{name} is for recording {needs}. Leave it out.")
    if not given.keys() & {"path", "env"}:
        raise UsageError("Name a checkpoint to record, or an environment to play with --env.")
    _require_writable(out, "overwrite" in given)
    recorded = (_from_agent if "path" in given else _from_keyboard)(given, out)
    if recorded is None:
        raise TenonError(f"No episode was finished, so {out} was not written.")
    show(
        f"Saved {len(recorded):,} episodes to {out}: {recorded.steps:,} steps, mean return "
        f"{sum(recorded.returns) / len(recorded):.6g}"
    )


def _require_writable(out: Path, overwrite: bool) -> None:
    """Checks that `out` can be written, before any episodes are played."""
    from tenon.datasets.demonstrations import datasets

    if datasets.is_named_as_one(out):
        datasets.require_writable(out)
    elif out.is_dir() or (out.exists() and not overwrite):
        raise TenonError(f"{out} exists. Choose another --out or, for a file, pass --overwrite.")
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()


def _from_agent(given: dict[str, Any], out: Path) -> Any:
    from tenon.cli.saved import load_to_play

    with load_to_play(given) as agent:
        opponents = players.opponents(given.get("seat", []))
        recorded = agent.record(
            **episode_options(given), opponents=opponents, name=given.get("name")
        )
    recorded.save(out)
    return recorded


def _from_keyboard(given: dict[str, Any], out: Path) -> Any:
    with needing("window", "Playing at the keyboard"):
        from tenon.cli.keyboard import Keyboard
    from tenon.datasets.demonstrations.datasets import is_named_as_one, require_plain_keys
    from tenon.envs.environment import Environment
    from tenon.evaluation.plan import EpisodePlan
    from tenon.evaluation.recording import together

    fps = FPS.read("fps", given.get("fps", DEFAULT_FPS))
    plan = EpisodePlan(
        given.get("episodes", DEFAULT_EPISODES), given.get("seed", 0), given.get("max_steps")
    )
    how = read_kwargs(given.get("env_kwargs", {})), given.get("wrappers", ())
    environment = Environment(given["env"], *how)
    episodes, recorded = [], None
    try:
        keyboard = Keyboard(
            environment, players.opponents(given.get("seat", [])), given.get("name")
        )
        if is_named_as_one(out):
            require_plain_keys(keyboard.interface.spaces)
        for episode in keyboard.play(
            plan, given.get("keys", []), fps, episode_options(given)["deterministic"]
        ):
            episodes.append(episode)
            recorded = together(episodes, keyboard.interface)
            # Save after each episode, so that a kill doesn't lose it. A Minari dataset can be
            # written only once, so it waits until the end.
            if not is_named_as_one(out):
                recorded.save(out)
            print(
                f"Episode {len(episodes)}: {len(episode):,} steps, return "
                f"{(recorded.returns or [0])[-1]:.6g}",
                flush=True,
            )
    finally:
        if recorded is not None and is_named_as_one(out):
            recorded.save(out)
        environment.close()
    return recorded
