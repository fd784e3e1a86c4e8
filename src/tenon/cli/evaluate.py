"""`tenon evaluate`"""

import json
from typing import Any

from tenon.cli.parser import Parser
from tenon.settings.config import read_kwargs
from tenon.settings.values import PATH


def parser() -> Parser:
    parser = Parser(prog="tenon evaluate", description="Score a saved agent.")
    parser.add_argument("path", help="a checkpoint, or a run's folder for its latest one")
    parser.environment_flags()
    parser.flag("episodes", metavar="N", help="how many to play (default: 10)")
    parser.flag("seed", metavar="N", help="chooses the episodes (default: the run's)")
    parser.flag("max_steps", metavar="N", help="where to cut an episode")
    parser.flag("stochastic", action="store_true", help="sample actions instead of taking the mode")
    parser.flag("json", action="store_true", help="print each episode's return and length as JSON")
    return parser


def run(given: dict[str, Any]) -> None:
    from tenon.agent import load
    from tenon.cli.saved import environment_for
    from tenon.runs.layout import checkpoint_at

    file = checkpoint_at(PATH.read("path", given["path"]))
    env = environment_for(file, given.get("env"), read_kwargs(given.get("env_kwargs", {})))
    with load(file, env=env) as agent:
        result = agent.evaluate(
            **{name: given[name] for name in ("episodes", "seed", "max_steps") if name in given},
            deterministic="stochastic" not in given,
        )
    if "json" in given:
        print(json.dumps({"mean": result.mean, "std": result.std, **vars(result)}))
    else:
        print(result)
