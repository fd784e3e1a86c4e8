"""The entry point, which runs a command and turns errors into a message and an exit code."""

import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from tenon.cli import check, compare, evaluate, export, fit, play, plot, record, train, tune, xla
from tenon.cli.parser import UsageError
from tenon.errors import TenonError, escaping_output, nearest, printable

_COMMANDS = {
    "check": check,
    "fit": fit,
    "train": train,
    "tune": tune,
    "plot": plot,
    "evaluate": evaluate,
    "compare": compare,
    "play": play,
    "record": record,
    "export": export,
}


class _Terminated(BaseException):
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    def terminate(*_: object) -> None:
        raise _Terminated

    def show(message: Warning | str, *_: object, **__: object) -> None:
        # Gymnasium colours its warnings.
        text = re.sub(r"^\x1b\[\d+m|\x1b\[0m$", "", str(message))
        print(f"warning: {printable(text)}{xla.remedy_for(text)}", file=sys.stderr)

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        with warnings.catch_warnings(), escaping_output():
            warnings.showwarning = show
            _dispatch(sys.argv[1:] if arguments is None else arguments, arguments is None)
    except TenonError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except _Terminated:
        return 128 + signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _dispatch(arguments: Sequence[str], is_the_program: bool) -> None:
    name, *rest = arguments or ["--help"]
    if name in _COMMANDS:
        command = _COMMANDS[name]
        flags = command.parser().read(rest)
        if is_the_program:
            xla.keep_compiled_programs()
        command.run(flags)
    elif name in ("-h", "--help"):
        print("usage: tenon COMMAND [options]\n\nDeep reinforcement learning on JAX.\n\ncommands:")
        for name, command in _COMMANDS.items():
            print(f"  {name:10}{command.parser().description}")
        print("\n`tenon COMMAND --help` lists a command's options.")
    elif name == "--version":
        print(f"tenon {version('tenon-rl')}")
    else:
        raise UsageError(
            f"There is no command {name!r}.{nearest(name, _COMMANDS)} "
            f"The commands are: {', '.join(_COMMANDS)}."
        )
