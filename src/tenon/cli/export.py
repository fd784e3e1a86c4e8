"""`tenon export`, which writes a policy as ONNX, as C or as an FMU."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenon.cli.parser import Parser, UsageError, file_ending_in
from tenon.errors import TenonError, aligned, needing, show, warn
from tenon.settings.table import DURATION
from tenon.settings.values import PATH
from tenon.storage.files import replacing

if TYPE_CHECKING:
    from tenon.export.controller import Controller

Check = Callable[[Any], str]
"""A function that compares an exported runtime with `act`, and describes their agreement."""
_MOST_LISTED = 100


def parser() -> Parser:
    parser = Parser(prog="tenon export", description="Write a policy as ONNX, as C or as an FMU.")
    parser.add_argument("path", help="a checkpoint, or a run's folder for its latest one")
    text = "an .onnx or .fmu file, or a .c file that gets a header beside it (default: policy.onnx)"
    parser.flag("out", metavar="FILE", help=text)
    text = "an FMU's sampling period, such as 0.1 or 15min (default: that of its FMU or its log)"
    parser.flag("period", metavar="X", help=text)
    parser.flag("name", metavar="AGENT", help="in a game, whose policy")
    text = "export a policy even if its last evaluation exceeded a limit"
    parser.flag("ignore_limits", action="store_true", help=text)
    parser.parts_flag()
    return parser


def run(given: dict[str, Any]) -> None:
    out = file_ending_in(given.get("out", "policy.onnx"), ".onnx", ".c", ".fmu")
    if "period" in given and out.suffix.lower() != ".fmu":
        raise UsageError("--period is for an FMU. Leave it out, or pass --out FILE.fmu.")
    period = DURATION.read("period", given["period"]) if "period" in given else None
    import jax

    from tenon.agent import load
    from tenon.cli.saved import parts_named
    from tenon.export import comparison
    from tenon.export.controller import Controller
    from tenon.export.limits import require_limits_kept
    from tenon.seats.seat import give_a_baseline, mixed_strategy_of
    from tenon.training.layout import checkpoint_at
    from tenon.training.sharing import without_folder

    parts = parts_named(given.get("part", []))
    file = checkpoint_at(PATH.read("path", given["path"]))
    agent = load(file, parts=parts, progress=False)
    seating = agent._run.seating
    name = seating.name_for(given.get("name"))
    seat: Any = seating.seat_of[name]
    if not hasattr(seat, "policy"):
        raise TenonError(f"That agent is played by {seat}, and has no policy to export.")
    if "ignore_limits" not in given:
        require_limits_kept(file, seat)
    strategy = mixed_strategy_of(seat.settings)
    controller = Controller(seat.policy, seat.interface, seating.mask_origins[name], strategy)

    # The rule's action is an input of the export, so the check gives `act` the same one.
    advice: list[Any] = [None]
    if seat.interface.baseline is not None:
        give_a_baseline(seat.interface, lambda _: seat.interface.actions.members(advice[0])[0])
    agent._predictor.warned.add("unfamiliar")

    def act(observation: Any, mask: Any, baseline: Any, noise: Any) -> Any:
        if baseline is not None:
            advice[0] = seat.interface.signals.actuators.rows(baseline[None])
        # A GPU multiplies in TF32 by default, and the export in float32.
        with jax.default_matmul_precision("highest"):
            return agent._predictor.act(name, observation, mask, None, noise)

    def check(runtime: Any) -> str:
        difference = comparison.largest_difference(controller, runtime, act, agent.reset)
        return (
            f"{runtime.name} agrees with act on {comparison.EPISODES * comparison.STEPS} "
            f"observations. The largest difference is {difference:.1g} of half an action's range."
        )

    writers: dict[str, Callable[..., None]] = {
        ".onnx": _write_onnx,
        ".c": _write_c,
        ".fmu": partial(_write_fmu, period),
    }
    record, agent._unmentioned_wrappers = agent._run.env_record, ()
    wrappers = list(map(without_folder, record.wrappers))
    wrappers += [
        x for x in record.expected_wrappers if x not in (y.rpartition(":")[2] for y in wrappers)
    ]
    notes = {
        "environment": without_folder(record.name),
        "wrappers": wrappers,
        "steps": agent.steps,
        "tenon": version("tenon-rl"),
    }
    writers[out.suffix.lower()](out, controller, notes, check)
    if wrappers:
        show(f"The file doesn't hold the wrappers, so apply them around it: {', '.join(wrappers)}")


def _write_onnx(out: Path, controller: "Controller", notes: Any, check: Check) -> None:
    with needing("export", "Exporting to ONNX"):
        from tenon.export import onnx_file
    model = onnx_file.model_of(*controller.graph(), notes | controller.notes())
    verdict = check(onnx_file.runtime_of(content := model.SerializeToString()))
    with replacing(out) as unfinished:
        unfinished.write_bytes(content)
    show(f"Wrote {out}")
    for side, ports in (("input", model.graph.input), ("output", model.graph.output)):
        show(*(f"  {side} {onnx_file.described(port)}" for port in ports))
    show(*(f"  {x.key}: {x.value}" for x in model.metadata_props), verdict)


def _write_c(out: Path, controller: "Controller", notes: Any, check: Check) -> None:
    from tenon.export.c_file import MARK, CFile
    from tenon.export.compiler import NoCompilerError, working_compiler

    header = out.with_suffix(".h")
    for path in (path for path in (out, header) if path.exists()):
        if not (path.is_file() and path.read_bytes().startswith(MARK.encode())):
            raise TenonError(f"{path} exists, and Tenon didn't write it. Choose another --out.")
    file = CFile(*controller.graph(), notes | controller.notes(), out.stem)
    try:
        with file.compiled(working_compiler()) as runtime:
            verdict, is_checked = check(runtime), True
    except NoCompilerError as error:
        verdict, is_checked = f"The file hasn't been checked against act, since {error}.", False
    for path, text in ((header, file.header), (out, file.source)):
        with replacing(path) as unfinished:
            unfinished.write_text(text, "utf-8")
    show(f"Wrote {out} and {header}", f"  {file.signature}")
    show(f"  {file.constant_bytes:,} bytes of constants, {file.working_bytes:,} of working memory")
    (show if is_checked else warn)(verdict)


def _write_fmu(
    period: float | None, out: Path, controller: "Controller", notes: Any, check: Check
) -> None:
    from tenon.export.compiler import NoCompilerError, working_compiler

    with needing("fmu", "Exporting an FMU"):
        from tenon.export.fmu_file import FMUFile, is_an_export
    if out.exists() and not is_an_export(out):
        raise TenonError(f"{out} exists, and Tenon didn't write it. Choose another --out.")
    table = controller.interface.table
    if not (period := period or (table and table.period)):
        raise UsageError("An FMU needs the time from one action to the next. Pass it as --period.")
    file, compiler = FMUFile(controller, notes, out.stem, period), None
    try:
        compiler = working_compiler()
    except NoCompilerError as error:
        warn(f"The FMU has only its sources, and hasn't been checked against act, since {error}.")
    with replacing(out) as unfinished:
        file.write(unfinished, compiler)
        with file.loaded(unfinished) if compiler else nullcontext() as runtime:
            verdicts = [check(runtime)] if runtime else []
    listed = [
        ("", x.causality, x.type, x.name, x.unit or "") for x in file.variables[:_MOST_LISTED]
    ]
    show(f"Wrote {out}, which samples every {period:g} s", aligned(listed), *verdicts)
