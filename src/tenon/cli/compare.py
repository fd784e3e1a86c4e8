"""`tenon compare`, which scores several players on the same episodes."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

from tenon.cli.evaluate import as_json, plain
from tenon.cli.models import with_its_model
from tenon.cli.parser import PLAYER, Parser, UsageError, episode_options
from tenon.cli.players import rule_named
from tenon.settings.config import read_kwargs
from tenon.settings.values import PATH
from tenon.training import layout

if TYPE_CHECKING:
    from tenon.comparison.lineup import Lineup

DEFAULT_EPISODES = 30


def parser() -> Parser:
    parser = Parser(
        prog="tenon compare", description="Score agents and rules on the same episodes."
    )
    text = f"a study's folder, {PLAYER}; NAME=PLAYER names one. All are set against the first"
    parser.add_argument("players", nargs="+", metavar="PLAYER", help=text)
    parser.episode_flags(
        episodes=DEFAULT_EPISODES, seed="0, or others than those that chose a best.tenon"
    )
    parser.best_flag()
    parser.flag("json", action="store_true", help="print the differences and each episode as JSON")
    return parser


def run(given: dict[str, Any]) -> None:
    from tenon.comparison.comparison import compared

    options = {"episodes": DEFAULT_EPISODES} | episode_options(given)
    with closing(lineup_of(given["players"], given)) as lineup:
        result = compared(lineup, **options)
    if "json" not in given:
        print(result)
        return
    first, *_ = result.evaluations
    players = {
        name: {
            "difference": result.difference(name, first)._asdict(),
            "totals": {key: result.difference(name, first, key)._asdict() for key in result._keys},
            "runs": list(map(plain, runs)),
        }
        for name, runs in result.evaluations.items()
    }
    print(
        as_json(
            {"seed": result.seed, "paired": result.is_paired, "against": first, "players": players}
        )
    )


def lineup_of(texts: list[str], given: dict[str, Any]) -> "Lineup":
    from tenon.cli.saved import parts_named
    from tenon.comparison.lineup import Lineup

    given, players = with_its_model(given), dict[str, Any]()
    for text in texts:
        # The folders within a study have an equals sign in their names, so an existing path wins.
        name, equals, rest = text.partition("=")
        if not equals or PATH.read("PLAYER", text).exists():
            name = rest = text
        rule = None if (path := PATH.read("PLAYER", rest)).exists() else rule_named(rest)
        name = rest.rpartition(":")[2] if rule is not None and name == rest else name
        if name in players:
            raise UsageError(f"Two players are called {name}. Name one, as in other={rest}.")
        players[name] = path if rule is None else rule
    how = read_kwargs(given.get("env_kwargs", {})), given.get("wrappers", ())
    file_name = layout.BEST if "best" in given else layout.LATEST
    return Lineup(players, given.get("env"), *how, parts_named(given.get("part", [])), file_name)
