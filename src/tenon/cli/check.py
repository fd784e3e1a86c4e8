"""`tenon check`, which looks for problems in an environment or a log."""

import textwrap
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tenon.cli.models import with_its_model
from tenon.cli.options import (
    Options,
    config_named_by,
    merge,
    require_an_environment,
    settings_flags,
)
from tenon.cli.parser import Parser
from tenon.cli.players import PlayerOptions
from tenon.cli.tables import (
    is_a_table,
    read_data,
    require_no_table_flags,
    source_setting,
    table_flags,
    table_options,
)
from tenon.errors import TenonError, needing, show
from tenon.settings.budget import Budget
from tenon.settings.values import POSITIVE

if TYPE_CHECKING:
    from tenon.checking.report import Report

DEFAULT_SECONDS = 3


def parser() -> Parser:
    parser = Parser(
        prog="tenon check",
        usage="tenon check (--env ENV | --data FILE) [--alg ALG] [options]",
        description="Find what in an environment or a log would spoil training.",
    )
    parser.environment_flags()
    parser.parts_flag()
    parser.flag("alg", metavar="ALG", help="whose encoders and heads to show (default: ppo)")
    parser.flag("seconds", metavar="X", help=f"how long to play (default: {DEFAULT_SECONDS})")
    parser.flag("seed", metavar="N", help="chooses the episodes and actions (default: 0)")
    parser.flag("config", metavar="FILE", help="a TOML file of tenon train's options")
    table_flags(parser)
    settings_flags(parser)
    return parser


def run(flags: dict[str, Any]) -> None:
    seconds = POSITIVE.read("seconds", flags.pop("seconds", DEFAULT_SECONDS))
    options, request = merge(config_named_by(flags), flags)
    if _is_an_fmu_without_a_task(options):
        with needing("fmu", "An FMU"):
            from tenon.checking import fmus
        show(*fmus.survey(options["env"]))
        return
    if (source := source_setting(request)) and (
        "env" not in options or is_a_table(request.common.settings[source])
    ):
        report = _of_data(request.common.settings[source], options)
    else:
        require_an_environment(options, "check")
        require_no_table_flags(options)
        report = _of_an_environment(options, request, seconds)
    show(*report.facts)
    kinds = {"note": report.notes, "warning": report.warnings, "problem": report.problems}
    for kind, findings in kinds.items():
        for finding in findings.values():
            show("\n" + textwrap.fill(f"{kind}: {finding}", 100, subsequent_indent="  "))
    print(flush=True)
    if count := len(report.problems):
        raise TenonError(f"{count} problem{'s' * (count > 1)} would spoil training. See above.")
    if count := len(report.warnings):
        print(f"Training can run, but see the warning{'s' * (count > 1)} above.")
    else:
        print("Nothing was found that would spoil training.")


def _is_an_fmu_without_a_task(options: Options) -> bool:
    from tenon.envs.fmus.named import names_an_fmu

    return names_an_fmu(options.get("env")) and not options["env_kwargs"]


def _of_an_environment(options: Options, request: PlayerOptions, seconds: float) -> "Report":
    from tenon.checking.examination import examine, reporting
    from tenon.envs.environment import Environment
    from tenon.training.progress import described
    from tenon.training.run import Run

    given = with_its_model(options)["env"], options["env_kwargs"], options.get("wrappers", ())
    with reporting() as report, closing(Environment(*given)) as environment:
        run = Run.new(
            environment, request.players(), options.get("seed", 0), None, None, Budget.of(options)
        )
        run.trainer.prepare(environment)
        examine(environment, run.seating, run.seed, seconds, report)
    show(environment.name, *described(run.seating, with_settings=False), "")
    return report


def _of_data(source: str, options: Options) -> "Report":
    from tenon.checking.examination import reporting
    from tenon.checking.logs import examine_log
    from tenon.envs.environment import Environment
    from tenon.seats.seat import recording_interface

    with reporting() as report:
        if is_a_table(source) and not options.keys() & {"observations", "actions"}:
            with needing("tables", "Reading a table"):
                from tenon.datasets.tables.survey import survey
            report.facts += survey(source, table_options(options))
            report.note("To see what it can teach, add --time, --observations and --actions.")
            return report
        data, summary = read_data(source, options)
        report.facts += summary or [f"{data.steps:,} steps in {len(data):,} episodes."]
        given = options.get("env") or data.spaces, options["env_kwargs"], options.get("wrappers")
        with closing(Environment(*given)) as environment:
            spaces, *_ = environment.spaces().values()
        examine_log(data, recording_interface(spaces), report)
    return report
