"""Every algorithm by every kind of space, distribution and normalization.

`python -m tests.grid FILE` runs all the cells, and writes the table of them to FILE.
"""

import itertools
import multiprocessing
import sys
from pathlib import Path
from typing import NamedTuple

import tenon
from tests.support import NAMES, compile_quickly, small
from tests.tasks import ACTIONS, Cue, expert_episodes, grade_of

OBSERVATION_KINDS = ["Box", "Discrete", "MultiDiscrete", "MultiBinary", "picture", "Dict and Tuple"]
ACTION_KINDS = ["Discrete", "masked", "MultiDiscrete", "MultiBinary", "Box", "Dict and Tuple"]

ALGORITHMS = [*NAMES, "GAIL", "BC"]

PASS_MARK = 0.9
MOST_STEPS = 20_000
MOST_SAMPLES = 200_000


class Cell(NamedTuple):
    algorithm: str
    observation: str
    action: str
    distribution: str | None
    normalized: bool

    def __str__(self):
        return ", ".join(map(str, self))


def distributions(algorithm, action):
    has_a_choice = ACTIONS[action].continuous and algorithm != "DQN"
    return ["gaussian", "squashed", "beta"] if has_a_choice else [None]


CELLS = [
    Cell(algorithm, observation, action, distribution, normalized)
    for algorithm, action in itertools.product(ALGORITHMS, ACTION_KINDS)
    for distribution in distributions(algorithm, action)
    for observation, normalized in itertools.product(OBSERVATION_KINDS, (True, False))
]


def pairwise():
    """A few cells in which every two values that meet anywhere in the grid also meet."""
    pairs = {cell: set(itertools.combinations(enumerate(cell), 2)) for cell in CELLS}
    unmet, chosen = set().union(*pairs.values()), []
    while unmet:
        chosen.append(max(CELLS, key=lambda cell: len(pairs[cell] & unmet)))
        unmet -= pairs[chosen[-1]]
    return chosen


def settings_of(cell):
    settings = {"normalize_observations": cell.normalized}
    if cell.distribution:
        settings["distribution"] = cell.distribution
    if cell.algorithm in NAMES:
        return small(cell.algorithm, normalize_rewards=cell.normalized, **settings)
    expert = tenon.Demonstrations(expert_episodes(cell.observation, cell.action))
    if cell.algorithm == "BC":
        return tenon.BC(expert, **settings)
    # The learners take turns, so that each meets every kind of observation and of action.
    turn = CELLS.index(cell) if cell in CELLS else len(cell.action)
    learners = NAMES[:-1] if cell.distribution in ("squashed", "beta") else NAMES
    name = learners[(turn + turn // 2 + turn // 12) % len(learners)]
    if name == "DQN":
        settings.pop("distribution", None)
    learner = small(name, normalize_rewards=cell.normalized, **settings)
    # The discriminator keeps pace with the small learners: it has their learning rate and, as with
    # the defaults, 32 gradient steps between an on-policy learner's updates.
    pace = {"discriminator_interval": 4 if name in ("PPO", "TRPO") else 16}
    return tenon.GAIL(expert, learner=learner, discriminator_learning_rate=3e-3, **pace)


def grade(cell):
    """Trains until the greedy action earns the pass mark for both cues, three checks running.

    The environment asserts at each step that the action is legal and a member of its space.
    """
    task = {"observation": cell.observation, "action": cell.action}
    agent, grades = tenon.Agent(Cue, settings_of(cell), env_kwargs=task), [0]

    def still_learning(_):
        grades.append(grade_of(agent, **task))
        return min(grades[-3:]) < PASS_MARK

    agent.learn(MOST_SAMPLES if cell.algorithm == "BC" else MOST_STEPS, callback=still_learning)
    return min(grades[-3:])


def passes(cell):
    try:
        result = grade(cell)
    except Exception as error:
        result = repr(error)
    passed = not isinstance(result, str) and result >= PASS_MARK
    print("passed" if passed else f"FAILED ({result})", cell, flush=True)
    return passed


INTRODUCTION = """# Support table

{passed} of {total} cells pass. `make grid` runs them and writes this page.

A cell trains on a two-step task. The first observation is one of two cues, the best action differs
between them, and it is paid a step later. The cell passes if every action is a legal member of its
space and, within {steps:,} steps, the greedy action earns {mark} of the best reward for both cues
at three checks running. Each entry has two marks: with normalization, and without.

GAIL and BC learn from 40 of an expert's episodes, and BC within {samples:,} samples. In GAIL's
cells, PPO, TRPO, SAC and DQN take turns as the learner. DQN has bins in place of a distribution, so
it has no turn in the rows of the squashed Gaussian and the Beta.
"""


def page(results):
    counts = {"passed": sum(results.values()), "total": len(results)}
    lines = [INTRODUCTION.format(**counts, steps=MOST_STEPS, samples=MOST_SAMPLES, mark=PASS_MARK)]
    for algorithm in ALGORITHMS:
        lines += [
            f"## {algorithm}\n",
            f"| Action \\ observation | {' | '.join(OBSERVATION_KINDS)} |",
        ]
        lines.append("| --- " * (1 + len(OBSERVATION_KINDS)) + "|")
        for action in ACTION_KINDS:
            for family in distributions(algorithm, action):
                marks = [
                    " ".join(
                        "✗✓"[results[algorithm, seen, action, family, on]] for on in (True, False)
                    )
                    for seen in OBSERVATION_KINDS
                ]
                lines.append(f"| {action}{f', {family}' if family else ''} | {' | '.join(marks)} |")
        lines.append("")
    return "\n".join(lines)


def main(path):
    compile_quickly()
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=10) as pool:
        results = dict(zip(CELLS, pool.map(passes, CELLS, chunksize=4), strict=True))
    Path(path).write_text(page(results), encoding="utf-8")
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
