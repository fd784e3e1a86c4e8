"""The reactor's reward and cost, for docs/logs-tutorial.md. Run as a script, it writes a log.

python examples/reactor.py plant.csv
"""

import sys

import numpy as np
import pandas as pd

from tenon.tasks.reactor import PI, Reactor


def reward(row, after):
    return -np.abs(after["temperature"] - row["setpoint"])


def hot(row, after):
    return after["temperature"] > 82


def write(path, days=30):
    """Logs the bundled reactor under its PI controller, every 30 seconds."""
    plant, controller, rows = Reactor(hours=24 * days), PI(), []
    (readings, _), is_over = plant.reset(seed=0), False
    while not is_over:
        position = controller(readings)
        rows.append({name: x[0] for name, x in readings.items()} | {"position": position[0]})
        readings, _, _, is_over, _ = plant.step(position)
    stamps = pd.date_range("2026-01-01", periods=len(rows), freq="30s", name="stamp")
    pd.DataFrame(rows, index=stamps).to_csv(path)


if __name__ == "__main__":
    write(sys.argv[1])
