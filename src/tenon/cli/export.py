"""`tenon export`"""

from typing import Any

from tenon.cli.parser import Parser, file_ending_in
from tenon.errors import TenonError, needing
from tenon.settings.values import PATH
from tenon.storage.files import replacing


def parser() -> Parser:
    parser = Parser(prog="tenon export", description="Write a policy as an ONNX file.")
    parser.add_argument("path", help="a checkpoint, or a run's folder for its latest one")
    parser.flag("out", metavar="FILE", help="the file to write (default: policy.onnx)")
    parser.flag("name", metavar="AGENT", help="in a game, whose policy")
    parser.parts_flag()
    return parser


def run(given: dict[str, Any]) -> None:
    out = file_ending_in(given.get("out", "policy.onnx"), ".onnx")
    with needing("export", "Exporting"):
        from tenon.export import comparison
        from tenon.export.controller import Controller
        from tenon.export.graph import described
    from tenon.agent import load
    from tenon.cli.saved import parts_named

    parts = parts_named(given.get("part", []))
    agent = load(PATH.read("path", given["path"]), parts=parts, progress=False)
    seating = agent._run.seating
    name = seating.name_for(given.get("name"))
    seat: Any = seating.seat_of[name]
    if not hasattr(seat, "policy"):
        raise TenonError(f"That agent is played by {seat}, and has no policy to export.")
    controller = Controller(seat.policy, seat.interface, seating.mask_origins[name])
    model = controller.model()

    def act(observation: Any, mask: Any) -> Any:
        return agent.act(observation, mask=mask, name=name)

    content = model.SerializeToString()
    difference = comparison.largest_difference(controller, content, act, agent.reset)
    with replacing(out) as partial:
        partial.write_bytes(content)
    print(f"Wrote {out}")
    for side, ports in (("input", model.graph.input), ("output", model.graph.output)):
        print(*(f"  {side} {described(port)}" for port in ports), sep="\n")
    print(*(f"  {x.key}: {x.value}\n" for x in model.metadata_props), sep="", end="")
    if wrappers := agent._run.env_record.wrappers:
        print(f"The file doesn't hold the wrappers, so apply them around it: {', '.join(wrappers)}")
    print(
        f"onnxruntime agrees with act on {comparison.EPISODES * comparison.STEPS} observations. "
        f"The largest difference is {difference:.1g}, where bounds are -1 and 1."
    )
