"""What training does to an agent's weights, as a few numbers that can be kept in a file."""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLES = 12


def networks(agent):
    """The saved weights of each network, such as `0/policy/actor` or `0/learner/state/critic`."""
    agent.save("measured.tenon")
    found = defaultdict(list)
    for name, array in sorted(load_file("measured.tenon").items()):
        match = re.match(r"seats/(\d+/(policy/actor|learner/(additions/\w+/)?state/\w+))", name)
        if match and not re.search("optimizer|state/entropy", name):
            found[match[1]].append(np.ravel(array))
    return {name: np.concatenate(arrays).astype(float) for name, arrays in found.items()}


def movement(agent, steps):
    """For each network that learning moves: how far in all, and along some fixed directions."""
    before = networks(agent)
    moves = {name: x - before[name] for name, x in networks(agent.learn(steps)).items()}

    def measured(move):
        directions = np.cos(np.outer(np.arange(1, SAMPLES), np.arange(len(move)) ** 1.5))
        return [float(f"{x:.6g}") for x in (np.linalg.norm(move), *directions @ move)]

    return {name: measured(move) for name, move in moves.items() if move.any()}


def assert_moves_alike(ours, recorded, tolerance=2e-3):
    """The tolerance is a share of the whole move, and leaves room for another processor."""
    assert ours.keys() == recorded.keys()
    for name, numbers in recorded.items():
        assert_allclose(ours[name], numbers, rtol=0, atol=tolerance * numbers[0], err_msg=name)


def read(name):
    return json.loads((FIXTURES / name).read_text())


def write(name, entries):
    lines = (f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items())
    (FIXTURES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
