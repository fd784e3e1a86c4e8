"""`tenon check`"""

import textwrap
from contextlib import closing
from typing import Any

from tenon.cli.options import merge, require_an_environment, settings_flags
from tenon.cli.parser import Parser
from tenon.errors import TenonError
from tenon.settings.values import POSITIVE

DEFAULT_SECONDS = 3


def parser() -> Parser:
    parser = Parser(
        prog="tenon check",
        usage="tenon check --env ENV [--alg ALG] [--seconds X] [options]",
        description="Find what in an environment would spoil training.",
    )
    parser.environment_flags()
    parser.flag("alg", metavar="ALG", help="whose encoders and heads to show (default: ppo)")
    parser.flag("seconds", metavar="X", help=f"how long to play (default: {DEFAULT_SECONDS})")
    parser.flag("seed", metavar="N", help="chooses the episodes and actions (default: 0)")
    settings_flags(parser)
    return parser


def run(flags: dict[str, Any]) -> None:
    seconds = POSITIVE.read("seconds", flags.pop("seconds", DEFAULT_SECONDS))
    options, request = merge({}, flags)
    require_an_environment(options, "check")

    from tenon.checking.examination import examine, reporting
    from tenon.envs.environment import Environment
    from tenon.training.progress import described
    from tenon.training.run import Run

    given = options["env"], options["env_kwargs"], options.get("wrappers", ())
    with reporting() as report, closing(Environment(*given)) as environment:
        run = Run.new(environment, request.players(), options.get("seed", 0), None, None)
        run.trainer.prepare(environment)
        examine(environment, run.seating, run.seed, seconds, report)
    print(environment.name, *described(run.seating, with_settings=False), sep="\n")
    print("", *report.facts, sep="\n")
    kinds = {"note": report.notes, "warning": report.warnings, "problem": report.problems}
    for kind, findings in kinds.items():
        for finding in findings.values():
            print("\n" + textwrap.fill(f"{kind}: {finding}", 100, subsequent_indent="  "))
    print(flush=True)
    if count := len(report.problems):
        raise TenonError(f"{count} problem{'s' * (count > 1)} would spoil training. See above.")
    print("Nothing was found that would spoil training.")
