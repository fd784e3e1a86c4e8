"""`tenon evaluate`, which scores a saved agent or a fixed policy."""

import json
import math
from typing import Any

import numpy as np

from tenon.cli import players
from tenon.cli.parser import PLAYER, Parser, episode_options
from tenon.errors import aligned
from tenon.settings.values import SEED


def parser() -> Parser:
    parser = Parser(prog="tenon evaluate", description="Score a saved agent, or a rule.")
    parser.add_argument("path", help=PLAYER)
    parser.episode_flags(episodes=10)
    parser.opponents_flag()
    parser.flag("json", action="store_true", help="print each episode's figures as JSON")
    return parser


def run(given: dict[str, Any]) -> None:
    from tenon.cli.saved import load_to_play
    from tenon.training.scoring import limits_in, warn_if_returns_cancel

    with load_to_play(given) as agent:
        opponents = players.opponents(given.get("seat", []))
        result = agent.evaluate(**episode_options(given), opponents=opponents)
    seed, seating = (
        SEED.read("seed", given.get("seed", agent._run.evaluation_seed)),
        agent._run.seating,
    )
    if "json" in given:
        print(as_json(plain(result) | {"seed": seed}))
        return
    print(f"{result}\nThe episodes are those of --seed {seed}.")
    warn_if_returns_cancel(seating, result)
    if result.totals:
        print(f"\n{_totals(result, dict(limits_in(seating)).get('', {}))}")


def plain(result: Any) -> dict[str, Any]:
    names = "mean", "std", "returns", "lengths", "totals", "finals", "failures", "doubt"
    by_agent = {name: plain(own) for name, own in result.by_agent.items()}
    return {x: getattr(result, x) for x in names} | ({"by_agent": by_agent} if by_agent else {})


def as_json(value: Any) -> str:
    """Returns JSON text, with null for NaN and the infinities, which JSON lacks."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _totals(result: Any, limits: Any) -> str:
    rows = [["info", "mean total", "largest total", "mean last value", "limit" if limits else ""]]
    for key, totals in result.totals.items():
        finals = [x for x in result.finals[key] if not math.isnan(x)] or [math.nan]
        figures = (f"{x:.5g}" for x in (np.mean(totals), np.max(totals), np.mean(finals)))
        is_over = key in limits and np.mean(totals) > limits[key]
        limit = f"{limits[key]:g}, {'exceeded' if is_over else 'kept'}" if key in limits else ""
        rows.append([key, *figures, limit])
    return aligned(rows)
