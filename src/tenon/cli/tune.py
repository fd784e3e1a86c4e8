"""`tenon tune`, which searches for good hyperparameters."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tenon.cli import xla
from tenon.cli.options import Options, config_named_by, folder_for, merge, say, settings_flags
from tenon.cli.parser import Parser, UsageError
from tenon.cli.players import PlayerOptions
from tenon.cli.single import prepare_from
from tenon.cli.tables import table_flags
from tenon.envs.code import GIVEN
from tenon.errors import TenonError, aligned, needing, quoted, warn
from tenon.settings import ALGORITHMS, Settings, core
from tenon.settings.config import config_text
from tenon.settings.declaring import OwnAlgorithm, assuming, by_name
from tenon.settings.off_policy import OffPolicySettings
from tenon.settings.values import count
from tenon.storage.files import replacing
from tenon.studies.design import Trial, Variant
from tenon.studies.runner import Prepare, for_training
from tenon.training import layout
from tenon.training.score import Score

if TYPE_CHECKING:
    from tenon.studies.search import Attempt

BEST = "best.toml"
DEFAULT_TRIALS, DEFAULT_EPISODES = 30, 20

_FINALISTS = _NEW_SEEDS = 3
_OWN_KEYS = ("trials", "episodes", "search")
_NOT_HERE = ("grid", "save_path", "load_path", "overwrite", "stop_at")


def parser() -> Parser:
    parser = Parser(
        prog="tenon tune",
        usage="tenon tune --env ENV [--alg ALG] --steps N [--trials N] [--out DIR] [options]",
        description="Search for good hyperparameters.",
    )
    parser.flag("alg", metavar="ALG", help=f"{', '.join(ALGORITHMS)} (default: ppo)")
    parser.environment_flags()
    parser.parts_flag()
    for name, metavar, text in (
        ("steps", "N", "how long each trial trains, unless it is pruned"),
        ("trials", "N", f"how many to try, the defaults among them (default: {DEFAULT_TRIALS})"),
        ("episodes", "N", f"how many to score each on (default: {DEFAULT_EPISODES})"),
        ("evaluate_env", "ENV", "where to score them (default: where they train)"),
        ("seed", "N", "of the trials (default: 0)"),
        ("seeds", "A-B", f"to run the best trials again on (default: the next {_NEW_SEEDS})"),
        ("num_envs", "N", "parallel environments (default: 8)"),
        ("start_from", "FILE", "begin each trial with this checkpoint's policy"),
        ("config", "FILE", "a TOML file of these options, whose [search] changes what is varied"),
        ("out", "DIR", "the search's folder (default: new, in runs/)"),
        ("jobs", "N", "processes to train in (default: one for each core)"),
        ("ray", "ADDRESS", "a Ray cluster to train on"),
    ):
        parser.flag(name, metavar=metavar, help=text)
    parser.players_flag("seat", "in a game, who plays these agents, as for tenon train")
    parser.players_flag("evaluate_opponents", "in a game, whom to score the trials against")
    parser.flag("resume", action="store_true", help="go on with the search in --out")
    parser.flag("reproducible", action="store_true", help="repeat exactly on a GPU too, if slower")
    parser.flag("quiet", action="store_true", help="print only warnings and errors")
    table_flags(parser)
    settings_flags(parser)
    return parser


def run(flags: dict[str, Any]) -> None:
    run_with(config_named_by(flags, _OWN_KEYS), flags, prepare_from)


def run_with(config: dict[str, Any], flags: dict[str, Any], prepare: Prepare) -> None:
    """Searches as the config and the flags say. `prepare` makes each trial's agent."""
    with needing("tune", "Tuning"):
        from tenon.studies.search import Search
        from tenon.studies.search_space import paces
    from tenon.cli import study
    from tenon.studies.folder import SearchFolder
    from tenon.studies.runner import Scoring
    from tenon.studies.study import Study
    from tenon.studies.supervisor import machines_for

    own, options, request = _read(config, flags)
    xla.make_reproducible_if_asked(options)
    trials = count(1, 10_000).read("trials", own.get("trials", DEFAULT_TRIALS))
    episodes = count().read("episodes", own.get("episodes", DEFAULT_EPISODES))
    seed, common = options.get("seed", 0), study.common_config(options, request)
    seeds = options.get("seeds", [seed + 1 + n for n in range(_NEW_SEEDS)])
    if seed in seeds:
        raise UsageError(f"seeds are to be new ones, and the trials have {seed}. Leave that out.")
    space, defaults = _space(common, request, own.get("search", {}))
    study.require_runnable([checked := Variant({}, dict(common))], options)
    machines = machines_for(options.get("jobs"), options.get("ray"))

    folder, tell = SearchFolder(out := folder_for(options)), partial(say, options)
    record = common | own | {"trials": trials, "episodes": episodes, "seed": seed, "seeds": seeds}
    with folder.open(record, [], bool(options.get("resume")), False), study.resumable(options, out):
        scoring = Scoring(episodes)
        # The user's own table says what they want to see varied.
        opening = [] if own.get("search") else paces(space)
        search = Search(checked.config, space, defaults, out, prepare, tell, scoring, seed, opening)
        search.run(trials, machines)
        finalists = search.finalists(_FINALISTS)
        tell("\nThe best trials and the defaults run again, on new seeds and new episodes.")
        runs = [[Trial(search.variant(x), each) for each in seeds] for x in finalists]
        everyones = [trial for own_runs in runs for trial in own_runs]
        anew = Scoring(episodes, seed=1, passed_over=episodes)
        again = Study(everyones, common["steps"], folder, prepare, tell, anew)
        again.run(machines)
        scores = [[again.scores.get(trial.name, Score()) for trial in own] for own in runs]
        tell(_concluded(out, common, finalists, scores))


def _read(
    config: dict[str, Any], flags: dict[str, Any]
) -> tuple[dict[str, Any], Options, PlayerOptions]:
    """Returns the search's own options, those that it shares with `tenon train`, and players."""
    from tenon.cli import study

    def split(config: dict[str, Any]) -> tuple[dict[str, Any], Options, PlayerOptions]:
        own = {key: x for key, x in (config | flags).items() if key in _OWN_KEYS}
        # In `tenon train`, either flag would replace both of these keys of the file. Here both are
        # needed.
        seeds = {key: config[key] for key in ("seed", "seeds") if key in config}
        others = (
            {k: x for k, x in each.items() if k not in own} for each in (config, seeds | flags)
        )
        return own, *merge(*others)

    own, options, request = split(config)
    if options.get("resume") and (file := options["out"] / layout.SEARCH).exists():
        kept = ("steps", "seed", "seeds", "trials", "episodes")
        own, options, request = split(
            study.saved_config(file, options, bool(config), kept) | config
        )
    for name in options.keys() & _NOT_HERE:
        raise UsageError(f"{name} can't apply to tenon tune. Leave it out.")
    if not options.get("steps"):
        raise UsageError("Say how long each trial is to train, as in: --steps 1e5")
    return own, options, request


def _family(settings: Settings) -> str:
    """Returns the built-in algorithm whose usual search suits these settings."""
    if not isinstance(settings, OwnAlgorithm):
        return settings.name
    return "td3" if isinstance(settings, OffPolicySettings) else "ppo"


def _space(
    common: dict[str, Any], request: PlayerOptions, asked: Any
) -> tuple[Any, dict[str, Any]]:
    """Returns the search space, and the algorithms' defaults."""
    from tenon.studies.search_space import space_for

    players = request.players()
    entries = players.values() if isinstance(players, dict) else [players]
    learners = [getattr(x, "algorithm", x) for x in entries]
    if not (learners := [x for x in learners if isinstance(x, Settings)]):
        raise TenonError("No seat learns. Give one an algorithm.")
    names = dict.fromkeys(_family(each) for x in learners for each in (core(x), x))
    fixed = {*common, *(name for seat in request.seats.values() for name in seat.settings)}
    space = space_for(names, common["steps"], fixed, asked)
    for name, value in ((name, x) for name, each in space.items() for x in each.examples):
        try:
            merge(common | {name: value}, {})[1].players()
        except TenonError as error:
            if name in {key.replace("-", "_") for key in asked}:
                raise TenonError(f"In search.{name}: {error}") from None
            # The settings that the user gave rule out searching over this one.
            space = {key: each for key, each in space.items() if key != name}
    return space, {name: value for x in learners for name, value in by_name(assuming(x)).items()}


def _concluded(
    out: Path, common: dict[str, Any], finalists: list["Attempt"], scores: list[list[Score]]
) -> str:
    """Writes the best settings, and returns the report."""
    means = [Score(*map(fmean, zip(*own, strict=True))) for own in scores]
    best, mean = max(zip(finalists, means, strict=True), key=lambda pair: pair[1].rank)
    if not mean.rank[0]:
        raise TenonError("Each of the best trials failed on a new seed. Mend that, and --resume.")
    if mean.excess:
        warn("No trial kept its limits on every new seed. The one that came nearest is named.")
    config = {
        key: x for key, x in for_training(common | best.settings).items() if key != "env_kwargs"
    }
    with replacing(out / BEST) as partial_file:
        partial_file.write_text(config_text(config, common.get("env_kwargs", {})), "utf-8")

    rows = [["trial", "in the search", "on new seeds", "by seed", "settings"]]
    for attempt, own, its_mean in zip(finalists, scores, means, strict=True):
        found, confirmed = (str(x).removeprefix("return ") for x in (attempt.scores[-1], its_mean))
        by_seed = " ".join(f"{x.value:.5g}" for x in own)
        rows.append([str(attempt.number), found, confirmed, by_seed, attempt.label])
    verdict = (
        f"Trial {best.number} is the best, with a mean {mean} on new seeds. The defaults "
        f"have a mean {means[0]}."
        if best.number
        else f"No trial beat the defaults, which have a mean {mean} on new seeds."
    )
    conclusion = f"\n{aligned(rows)}\n\n{verdict}"
    # Only the script that began the search has the code that it passed.
    if f"'{GIVEN}:" in str(config):
        return conclusion
    return f"{conclusion}\nTo use it: tenon train --config {quoted(out / BEST)}"
