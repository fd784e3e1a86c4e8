"""`tenon evaluate`"""

import json
from typing import Any

from tenon.cli import players
from tenon.cli.parser import PLAYER, Parser, episode_options


def parser() -> Parser:
    parser = Parser(prog="tenon evaluate", description="Score a saved agent, or a rule.")
    parser.add_argument("path", help=PLAYER)
    parser.episode_flags(episodes=10)
    parser.opponents_flag()
    parser.flag("json", action="store_true", help="print each episode's return and length as JSON")
    return parser


def run(given: dict[str, Any]) -> None:
    from tenon.cli.saved import load_to_play

    with load_to_play(given) as agent:
        opponents = players.opponents(given.get("seat", []))
        result = agent.evaluate(**episode_options(given), opponents=opponents)
    print(json.dumps(_plain(result)) if "json" in given else result)


def _plain(result: Any) -> dict[str, Any]:
    plain = {name: getattr(result, name) for name in ("mean", "std", "returns", "lengths")}
    by_agent = {name: _plain(own) for name, own in result.by_agent.items()}
    return plain | ({"by_agent": by_agent} if by_agent else {})
