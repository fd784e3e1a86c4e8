"""`tenon train`, which trains one run or a study."""

from typing import Any

from tenon.cli import single, xla
from tenon.cli.options import config_named_by, merge, settings_flags
from tenon.cli.parser import Parser
from tenon.cli.tables import table_flags
from tenon.settings import ALGORITHMS
from tenon.settings.players import POOL_SETTINGS
from tenon.studies.runner import Prepare
from tenon.training import layout


def parser() -> Parser:
    parser = Parser(
        prog="tenon train",
        usage="tenon train --env ENV [--alg ALG] [--steps N] [--out DIR] [options]",
        description="Train an agent.",
    )
    parser.flag("alg", metavar="ALG", help=f"{', '.join(ALGORITHMS)} (default: ppo)")
    parser.environment_flags()
    parser.parts_flag()
    parser.flag("steps", "num_timesteps", metavar="N", help="how long to train (default: 1e6)")
    parser.flag("seed", metavar="N", help="the source of all randomness (default: 0)")
    parser.flag("num_envs", "num_env", metavar="N", help="parallel environments (default: 8)")
    parser.flag("config", metavar="FILE", help="a TOML file of these options; flags override it")
    parser.flag("out", "log_path", metavar="DIR", help="the run's folder (default: new, in runs/)")
    parser.flag(
        "resume", action="store_true", help="go on with the run in --out, to --steps in all"
    )
    parser.flag("overwrite", action="store_true", help="replace the run in --out")
    parser.flag("load_path", metavar="FILE", help="train this checkpoint for --steps more")
    parser.flag("start_from", metavar="FILE", help="begin with this checkpoint's policy")
    parser.flag("save_path", metavar="FILE", help="also save the final agent here")
    parser.flag("reproducible", action="store_true", help="repeat exactly on a GPU too, if slower")
    parser.flag("quiet", action="store_true", help="print only warnings and errors")

    group = parser.add_argument_group("evaluation during training")
    for name, metavar, text in (
        ("evaluate_every", "N", "the steps between evaluations, which then choose best.tenon"),
        ("evaluate_episodes", "N", "the episodes in each (default: 10)"),
        ("evaluate_env", "ENV", "where to play them (default: new instances of --env)"),
        ("stop_at", "X", "end the run once an evaluation has this return, within any limits"),
    ):
        parser.flag(name, group=group, metavar=metavar, help=text)

    group = parser.add_argument_group("going faster")
    for name, metavar, text in (
        (
            "workers",
            "N",
            "other processes to step environments in (default: some, if they are slow)",
        ),
        ("seeds", "A-B", "a study: a run for each seed, and each point of the config's [grid]"),
        ("jobs", "N", "a study's processes (default: one for each core)"),
        ("ray", "ADDRESS", "a Ray cluster for a study's runs, or else for the workers"),
    ):
        parser.flag(name, group=group, metavar=metavar, help=text)

    group = parser.add_argument_group("games")
    parser.players_flag(
        "seat",
        "who plays the agents that a name or pattern covers: an algorithm, random, FILE.py:name or "
        "a checkpoint. AGENT.SETTING=X sets one of its settings",
        group,
    )
    parser.players_flag("evaluate_opponents", "who plays against the agent in evaluations", group)
    text = "train one policy against itself"
    parser.flag("self_play", group=group, metavar="X", nargs="?", const="true", help=text)
    for name, declared in POOL_SETTINGS.items():
        text = f"{declared.metadata['meaning']} (default: {declared.default})"
        parser.flag(name, group=group, metavar="X", help=text)

    table_flags(parser)
    settings_flags(parser)
    return parser


def run(flags: dict[str, Any]) -> None:
    run_with(config_named_by(flags), flags, single.prepare_from)


def run_with(config: dict[str, Any], flags: dict[str, Any], prepare: Prepare) -> None:
    """Trains what the config and the flags say. `prepare` makes each agent of a study."""
    options, request = merge(config, dict(flags))
    xla.make_reproducible_if_asked(options)
    resumes_a_study = options.get("resume") and (options["out"] / layout.STUDY).exists()
    if not (resumes_a_study or options.keys() & {"seeds", "grid"}):
        single.run(options, request)
        return
    from tenon.cli import study

    if resumes_a_study:
        kept = ("steps",) if "seed" in options else ("steps", "seeds")
        saved = study.saved_config(options["out"] / layout.STUDY, options, bool(config), kept)
        options, request = merge(saved | config, flags)
    study.run(options, request, prepare)
