"""`tenon evaluate`"""

import json
from typing import Any

from tenon.cli import players
from tenon.cli.parser import Parser


def parser() -> Parser:
    parser = Parser(prog="tenon evaluate", description="Score a saved agent.")
    parser.add_argument("path", help="a checkpoint, or a run's folder for its latest one")
    parser.environment_flags()
    parser.parts_flag()
    parser.flag("episodes", metavar="N", help="how many to play (default: 10)")
    parser.flag("seed", metavar="N", help="chooses the episodes (default: the run's)")
    parser.flag("max_steps", metavar="N", help="where to cut an episode")
    parser.players_flag("seat", "in a game, another player: random, FILE.py:name or a checkpoint")
    parser.flag("stochastic", action="store_true", help="sample actions instead of taking the mode")
    parser.flag("json", action="store_true", help="print each episode's return and length as JSON")
    return parser


def run(given: dict[str, Any]) -> None:
    from tenon.cli.saved import load_to_play

    with load_to_play(given) as agent:
        result = agent.evaluate(
            **{name: given[name] for name in ("episodes", "seed", "max_steps") if name in given},
            deterministic="stochastic" not in given,
            opponents=players.opponents(given.get("seat", [])),
        )
    print(json.dumps(_plain(result)) if "json" in given else result)


def _plain(result: Any) -> dict[str, Any]:
    plain = {name: getattr(result, name) for name in ("mean", "std", "returns", "lengths")}
    by_agent = {name: _plain(own) for name, own in result.by_agent.items()}
    return plain | ({"by_agent": by_agent} if by_agent else {})
