"""`tenon compare`, which scores players on the same episodes, or studies over their tasks."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

from tenon.cli.evaluate import as_json, plain
from tenon.cli.models import with_its_model
from tenon.cli.parser import PLAYER, Parser, UsageError, as_flag, episode_options
from tenon.cli.players import rule_named
from tenon.errors import show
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
    group = parser.add_argument_group("studies over several tasks", "See docs/studies.md.")
    several: dict[str, Any] = {"group": group, "nargs": "+", "action": "extend"}
    text = "also write the tables as .txt, .csv or .tex, or a figure as .pdf, .svg or .png"
    parser.flag("out", metavar="FILE", help=text, **several)
    text = "each task's returns that count as 0 and 1 (default: its lowest and highest)"
    parser.flag("normalize", metavar="TASK=LOW,HIGH", help=text, **several)
    return parser


def run(given: dict[str, Any]) -> None:
    asks_for_it = bool(given.keys() & {"out", "normalize"})
    if asks_for_it or ("env" not in given and _spans_several_tasks(given["players"])):
        _over_tasks(given)
    else:
        _on_the_same_episodes(given)


def _spans_several_tasks(texts: list[str]) -> bool:
    from tenon.studies.names import runs_of

    paths = [PATH.read("PLAYER", _named(text)[1]) for text in texts]
    if not all((path / layout.STUDY).is_file() for path in paths):
        return False
    return len({run.task for path in paths for run in runs_of(path)[0]}) > 1


def _over_tasks(given: dict[str, Any]) -> None:
    from tenon.studies.results import Results

    for name in sorted(given.keys() - {"players", "out", "normalize"}):
        raise UsageError(
            f"{as_flag('wrapper' if name == 'wrappers' else name)} can't apply over several tasks, "
            "where the studies' own scores are compared. Leave it out, or choose one with --env."
        )
    pairs = (text.rpartition("=") for text in given.get("normalize", ()))
    references = {task: levels for task, _, levels in pairs} or None
    studies = dict(map(_named, given["players"]))
    if len(studies) < len(given["players"]):
        raise UsageError("Two studies have the same name. Give each its own, as in other=FOLDER.")
    show(results := Results(studies, normalize=references))
    for out in given.get("out", ()):
        results.save(out)
        show(f"Wrote {out}")


def _named(text: str) -> tuple[str, str]:
    """Splits `NAME=PLAYER`. A player without a name is called by its own text."""
    # The folders within a study have an equals sign in their names, so an existing path wins.
    name, equals, rest = text.partition("=")
    return (text, text) if not equals or PATH.read("PLAYER", text).exists() else (name, rest)


def _on_the_same_episodes(given: dict[str, Any]) -> None:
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
    for name, rest in map(_named, texts):
        rule = None if (path := PATH.read("PLAYER", rest)).exists() else rule_named(rest)
        name = rest.rpartition(":")[2] if rule is not None and name == rest else name
        if name in players:
            raise UsageError(f"Two players are called {name}. Name one, as in other={rest}.")
        players[name] = path if rule is None else rule
    how = read_kwargs(given.get("env_kwargs", {})), given.get("wrappers", ())
    file_name = layout.BEST if "best" in given else layout.LATEST
    return Lineup(players, given.get("env"), *how, parts_named(given.get("part", [])), file_name)
