"""`tenon export`"""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tenon.cli.parser import Parser, file_ending_in
from tenon.errors import TenonError, needing, warn
from tenon.settings.values import PATH
from tenon.storage.files import replacing

Check = Callable[[Any], str]
"""Holds a runtime against `act`, and says how they agree."""


def parser() -> Parser:
    parser = Parser(prog="tenon export", description="Write a policy as ONNX, or as C.")
    parser.add_argument("path", help="a checkpoint, or a run's folder for its latest one")
    text = "an .onnx file, or a .c file that gets a header beside it (default: policy.onnx)"
    parser.flag("out", metavar="FILE", help=text)
    parser.flag("name", metavar="AGENT", help="in a game, whose policy")
    parser.parts_flag()
    return parser


def run(given: dict[str, Any]) -> None:
    out = file_ending_in(given.get("out", "policy.onnx"), ".onnx", ".c")
    import jax

    from tenon.agent import load
    from tenon.cli.saved import parts_named
    from tenon.export import comparison
    from tenon.export.controller import Controller

    parts = parts_named(given.get("part", []))
    agent = load(PATH.read("path", given["path"]), parts=parts, progress=False)
    seating = agent._run.seating
    name = seating.name_for(given.get("name"))
    seat: Any = seating.seat_of[name]
    if not hasattr(seat, "policy"):
        raise TenonError(f"That agent is played by {seat}, and has no policy to export.")
    controller = Controller(seat.policy, seat.interface, seating.mask_origins[name])

    def act(observation: Any, mask: Any) -> Any:
        # A GPU multiplies in TF32 by default, and the export in float32.
        with jax.default_matmul_precision("highest"):
            return agent.act(observation, mask=mask, name=name)

    def check(runtime: Any) -> str:
        difference = comparison.largest_difference(controller, runtime, act, agent.reset)
        return (
            f"{runtime.name} agrees with act on {comparison.EPISODES * comparison.STEPS} "
            f"observations. The largest difference is {difference:.1g}, where bounds are -1 and 1."
        )

    write = _write_c if out.suffix.lower() == ".c" else _write_onnx
    origin = {"environment": agent._run.env_record.name, "steps": agent.steps}
    notes = origin | {"tenon": version("tenon-rl")} | controller.columns()
    write(out, *controller.graph(), notes, check)
    if wrappers := agent._run.env_record.wrappers:
        print(f"The file doesn't hold the wrappers, so apply them around it: {', '.join(wrappers)}")


def _write_onnx(out: Path, graph: Any, outputs: Any, notes: Any, check: Check) -> None:
    with needing("export", "Exporting to ONNX"):
        from tenon.export import onnx_file
    model = onnx_file.model_of(graph, outputs, notes)
    verdict = check(onnx_file.runtime_of(content := model.SerializeToString()))
    with replacing(out) as partial:
        partial.write_bytes(content)
    print(f"Wrote {out}")
    for side, ports in (("input", model.graph.input), ("output", model.graph.output)):
        print(*(f"  {side} {onnx_file.described(port)}" for port in ports), sep="\n")
    print(*(f"  {x.key}: {x.value}\n" for x in model.metadata_props), verdict, sep="")


def _write_c(out: Path, graph: Any, outputs: Any, notes: Any, check: Check) -> None:
    from tenon.export.c_file import MARK, CFile

    header = out.with_suffix(".h")
    for path in (path for path in (out, header) if path.exists()):
        if not (path.is_file() and path.read_bytes().startswith(MARK.encode())):
            raise TenonError(f"{path} exists, and Tenon didn't write it. Choose another --out.")
    file = CFile(graph, outputs, notes, out.stem)
    with file.compiled() as runtime:
        verdict = runtime and check(runtime)
    for path, text in ((header, file.header), (out, file.source)):
        with replacing(path) as partial:
            partial.write_text(text, "utf-8")
    print(f"Wrote {out} and {header}\n  {file.signature}")
    print(f"  {file.constant_bytes:,} bytes of constants, {file.working_bytes:,} of working memory")
    if verdict:
        print(verdict)
    else:
        warn("There is no cc, gcc or clang here, so the file hasn't been checked against act.")
