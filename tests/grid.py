"""Every algorithm by every kind of space, distribution and normalization.

`python -m tests.grid RESULTS [PAGE]` trains a covering set of the cells, and traces the others. It
adds each result to the file RESULTS, skips those that are there already, and then writes PAGE.
"""

import itertools
import json
import multiprocessing
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

import tenon
from examples.own_algorithm import Logistic
from tests.support import KINDS, NAMES, OFF_POLICY, compile_quickly, small
from tests.tasks import ACTIONS, Cue, expert_episodes, grade_of
from tests.tracing import trace

OBSERVATION_KINDS = ["Box", "Discrete", "MultiDiscrete", "MultiBinary", "picture", "Dict and Tuple"]
ACTION_KINDS = ["Discrete", "masked", "MultiDiscrete", "MultiBinary", "Box", "Dict and Tuple"]

VARYING_KINDS = ["Sequence", "Graph", "Text", "OneOf"]
ALL_OBSERVATIONS, ALL_ACTIONS = OBSERVATION_KINDS + VARYING_KINDS, [*ACTION_KINDS, "OneOf"]

ALGORITHMS = list(dict.fromkeys(["PPO", "TRPO", "SAC", "DQN", "GAIL", "BC", *KINDS, "IQL"]))
"""The order decides which cells there are, so new algorithms come last."""

PASS_MARK = 0.9
MOST_STEPS = 20_000
MOST_SAMPLES = 200_000
RANDOM_EPISODES = 3000
MOST_STEPS_OF_A2C = 4 * MOST_STEPS
"""It learns from a step once, where the other on-policy ones do so four times."""


class Cell(NamedTuple):
    algorithm: str
    observation: str
    action: str
    distribution: str | None
    normalized: bool
    extra: str | None = None
    learner: str | None = None
    """Under GAIL. By default the learners take turns."""

    def __str__(self):
        return ", ".join(map(str, [*self[:5], *filter(None, self[5:])]))


class Flat(eqx.Module):
    """An encoder for any space, from nothing but what it is given."""

    def __init__(self, space, key):
        pass

    def __call__(self, observation):
        def features(x):
            if x.dtype.kind in "iu":
                return jnp.stack([jnp.sin(x * pace) for pace in (0.3, 1.0, 2.0)])
            return x.astype(float)

        return jnp.concatenate([features(x).ravel() for x in jax.tree.leaves(observation)])


def two_layers(inputs, key):
    return eqx.nn.MLP(inputs, 32, 32, 1, jnp.tanh, jnp.tanh, key=key)


SHORT = {"memory_size": 16, "sequence_length": 4}
EXTRAS = {
    "gru": {"memory": "gru", **SHORT},
    "lstm": {"memory": "lstm", **SHORT},
    "frame_stack": {"frame_stack": 2},
    "own parts": {"encoder": Flat, "torso": two_layers},
}
LIMITS = {"Sequence": {"max_elements": 4}, "Graph": {"max_elements": 7, "max_edges": 2}}


def distributions(algorithm, action):
    has_a_choice = ACTIONS[action].continuous and algorithm not in ("DQN", "TD3")
    return ["gaussian", "squashed", "beta"] if has_a_choice else [None]


CELLS = [
    Cell(algorithm, observation, action, distribution, normalized)
    for algorithm, action in itertools.product(ALGORITHMS, ACTION_KINDS)
    for distribution in distributions(algorithm, action)
    for observation, normalized in itertools.product(OBSERVATION_KINDS, (True, False))
]


VARYING_CELLS = [
    Cell(algorithm, observation, action, None, True)
    for algorithm, observation, action in itertools.product(
        ALGORITHMS, ALL_OBSERVATIONS, ALL_ACTIONS
    )
    if observation in VARYING_KINDS or action == "OneOf"
]

# The actions take turns, so that each meets every algorithm with every extra.
EXTRA_CELLS = [
    Cell(algorithm, observation, ALL_ACTIONS[turn % len(ALL_ACTIONS)], None, True, extra)
    for turn, (algorithm, extra, observation) in enumerate(
        itertools.product(ALGORITHMS, EXTRAS, ALL_OBSERVATIONS)
    )
]


EVERY_CELL = EXTRA_CELLS + VARYING_CELLS + CELLS


def pairwise(cells, fields=Cell._fields[:5]):
    """A few cells, in which every two values of these fields that meet anywhere also meet."""
    values = {cell: [(field, getattr(cell, field)) for field in fields] for cell in cells}
    pairs = {cell: set(itertools.combinations(values[cell], 2)) for cell in cells}
    unmet, chosen = set().union(*pairs.values()), []
    while unmet:
        chosen.append(max(cells, key=lambda cell: len(pairs[cell] & unmet)))
        unmet -= pairs[chosen[-1]]
    return chosen


AWKWARD = [
    Cell(algorithm, observation, action, None, True)
    for algorithm in ALGORITHMS
    for observation, action in [
        ("Box near 1e6", "partly bounded Box"),
        ("bytes", "many choices"),
        ("large Discrete", "integer Box"),
    ]
]


# Each algorithm meets each kind of varying size and each extra, and those two meet each other.
FURTHER = pairwise(
    [cell for cell in EXTRA_CELLS if cell.observation in VARYING_KINDS],
    ("algorithm", "observation", "extra"),
) + [cell for cell in VARYING_CELLS if (cell.observation, cell.action) == ("Box", "OneOf")]


HARDEST = [
    Cell("SAC", "Graph", "MultiBinary", None, True, "gru"),
    Cell("GAIL", "Text", "MultiBinary", None, True, "lstm", "PPO"),
    Cell("GAIL", "picture", "Box", "beta", True),
]
PAIRWISE = pairwise(CELLS) + FURTHER
TRAINED = list(dict.fromkeys(PAIRWISE + AWKWARD + HARDEST))


def task_of(cell):
    delayed = cell.extra in ("gru", "lstm", "frame_stack")
    return {"observation": cell.observation, "action": cell.action, "delayed": delayed}


def learner_of(cell):
    if cell.algorithm != "GAIL" or cell.learner:
        return cell.learner or cell.algorithm
    # The learners take turns, so that each meets every kind of observation and of action.
    cells = [x for x in CELLS + VARYING_CELLS + EXTRA_CELLS if x.algorithm != "IQL"]
    turn = cells.index(cell) if cell in cells else len(cell.action)
    learners = [x for x in NAMES if cell.distribution in (None, *distributions(x, cell.action))]
    return learners[(turn + turn // 12) % len(learners)]


def settings_of(cell, random_episodes=RANDOM_EPISODES):
    name, settings = learner_of(cell), {"normalize_observations": cell.normalized}
    settings |= EXTRAS.get(cell.extra, {}) | LIMITS.get(cell.observation, {})
    is_own = cell.extra == "own parts" and ACTIONS[cell.action].continuous
    if name != "DQN" and (is_own or cell.distribution):
        settings["distribution"] = cell.distribution or Logistic
    if "memory" in settings and name in (*OFF_POLICY, "BC", "IQL"):
        settings["burn_in"] = 2
    if "memory" in settings and cell.observation == "Graph" and name != "BC":
        settings["learning_rate"] = 1e-3
    if cell.algorithm in KINDS:
        return small(name, normalize_rewards=cell.normalized, **settings)
    if name == "IQL":
        log = tenon.Agent(Cue, tenon.RandomPlayer(), env_kwargs=task_of(cell)).record(
            random_episodes
        )
        sizes = {"hidden": (32, 32), "batch_size": 64, "learning_rate": tenon.Linear(3e-3, 3e-4)}
        return tenon.IQL(log, normalize_rewards=cell.normalized, **sizes | settings)
    expert = tenon.Demonstrations(expert_episodes(**task_of(cell)))
    if name == "BC":
        return tenon.BC(expert, **settings)
    learner = small(name, normalize_rewards=cell.normalized, **settings)
    # The discriminator keeps pace with the small learners: it has their learning rate and, as with
    # the defaults, 32 gradient steps between an on-policy learner's updates.
    pace = {"discriminator_interval": 16 if name in OFF_POLICY else 4}
    return tenon.GAIL(expert, learner=learner, discriminator_learning_rate=3e-3, **pace)


def grade(cell, seed=0, **changes):
    """Trains until the greedy action earns the pass mark for both cues, three checks running.

    The environment asserts at each step that the action is legal and a member of its space.
    """
    task = task_of(cell)
    settings, grades = replace(settings_of(cell), **changes), [0]
    agent = tenon.Agent(Cue, settings, env_kwargs=task, seed=seed, progress=False)

    def still_learning(_):
        grades.append(grade_of(agent, **task))
        return min(grades[-3:]) < PASS_MARK

    most = {"BC": MOST_SAMPLES, "IQL": MOST_SAMPLES, "A2C": MOST_STEPS_OF_A2C}.get(
        learner_of(cell), MOST_STEPS
    )
    agent.learn(most, callback=still_learning)
    return min(grades[-3:])


def trace_cell(cell):
    settings = settings_of(cell, random_episodes=20)
    replays = hasattr(getattr(settings, "learner", settings), "warmup_steps")
    early = {"warmup_steps": 0} if replays else {}
    trace(tenon.Agent(Cue, replace(settings, **early), env_kwargs=task_of(cell), progress=False))


def outcome(cell):
    """Returns the cell's name, and why it failed or else None."""
    try:
        if cell not in TRAINED:
            return str(cell), trace_cell(cell)
        result = grade(cell)
    except Exception as error:
        return str(cell), repr(error)
    return str(cell), None if result >= PASS_MARK else f"It earned {result:.2f} of the best reward."


PAGE = """# Support table

Every algorithm accepts every kind of observation and action. This page says how far that has been
checked with this version's defaults. `make grid` runs the checks and writes the page.

{table}

{failures}

## The cases

A case combines an algorithm with one value from each of these lists.

| | Values |
| --- | --- |
| Observation | {observations} |
| Action | {actions} |
| Continuous distribution | gaussian, squashed, beta. DQN uses bins, and TD3 is deterministic. |
| Normalization | on, off |
| Extra | none, a GRU, an LSTM, a frame stack, or your own encoder, torso and distribution |

Cases with an extra, or with a space of varying size, use normalization and the default
distribution. GAIL's cases rotate through the other algorithms as its learner. REDQ is the
[example of a custom algorithm](own-algorithms.md#an-off-policy-algorithm).

## Trained cases

The trained cases are a covering set. Among the cases with fixed sizes and no extra, any two values
meet in at least one of them. Each algorithm also meets each observation of varying size, each
extra, a OneOf action, and awkward spaces such as a Box near a million or a large Discrete.

Each one trains on a two-step task. The first observation is one of two cues, each cue has a
different best action, and the reward comes one step later. With a memory or a frame stack, the
agent must answer after the cue has disappeared. A case passes if both of these hold:

- Every action is a legal member of its space.
- Within {steps:,} steps, the greedy action earns {mark} of the best reward for both cues, at three
  checks in a row. A2C gets four times as many steps, because it learns from each step only once. BC
  and IQL get {samples:,} samples.

To save time, the cases use small networks and batches, and a learning rate of 0.003. A recurrent
layer on a graph uses 0.001, because it fails on some seeds at the higher rate. GAIL and BC learn
from 40 expert episodes, and IQL from {random:,} episodes of random play.

Each case is trained with one seed. With others, SAC and TD3 often fail the case of an image with
continuous actions at this learning rate, since the policy runs to an action's bound.

## Traced cases

Every other case builds its agent and collects real steps with random actions. JAX then traces the
policy and one update on them, without running either. This shows that the shapes fit together. It
doesn't show that the case learns.
"""


def page(faults):
    def passing(cells):
        return f"{sum(not faults[x] for x in cells)} of {len(cells)}"

    lines = ["| Algorithm | Trained, and learn | Traced, and fit |", "| --- | --- | --- |"]
    for name in (*ALGORITHMS, "All"):
        own = [cell for cell in faults if name in (cell.algorithm, "All")]
        counts = (passing([x for x in own if (x in TRAINED) == each]) for each in (True, False))
        lines.append(f"| {name} | {' | '.join(counts)} |")
    failed = [f"- {cell}: {fault}" for cell, fault in faults.items() if fault]
    return PAGE.format(
        table="\n".join(lines),
        failures="\n".join(["These cases fail:\n", *failed]) if failed else "No case fails.",
        observations=", ".join(ALL_OBSERVATIONS).replace("picture", "an image"),
        actions=", ".join(ALL_ACTIONS).replace("masked", "Discrete with a mask"),
        steps=MOST_STEPS,
        samples=MOST_SAMPLES,
        mark=PASS_MARK,
        random=RANDOM_EPISODES,
    )


def main(results_file, page_file=None):
    compile_quickly()
    cells, log = list(dict.fromkeys(TRAINED + EVERY_CELL)), Path(results_file)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    known = dict(map(json.loads, log.read_text().splitlines()))
    left = [cell for cell in cells if str(cell) not in known]
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=40) as pool:
        for name, result in pool.imap_unordered(outcome, left):
            known[name] = result
            with log.open("a") as file:
                print(json.dumps([name, result]), file=file)
    faults = {cell: known[str(cell)] for cell in cells}
    for cell in filter(faults.get, cells):
        print("FAILED", cell, faults[cell])
    if page_file:
        Path(page_file).write_text(page(faults), encoding="utf-8")
    return any(faults.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
