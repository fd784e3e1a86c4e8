"""Records what rliable computes, for test_results.py. It needs `pip install rliable "pandas<3"`.

python tests/studies/with_rliable.py
"""

import json
from pathlib import Path

import numpy as np
from rliable import library, metrics

AGGREGATES = (
    metrics.aggregate_iqm,
    metrics.aggregate_median,
    metrics.aggregate_mean,
    metrics.aggregate_optimality_gap,
)

rng = np.random.default_rng(0)
# `[run, task]`. Rounding makes ties, and 35 scores have no whole quarter.
scores = {x: rng.normal(rng.random(5) + y, 0.3, (7, 5)).round(1) for x, y in (("A", 0), ("B", 0.2))}
thresholds = np.linspace(0.05, 1.45, 8)
values, intervals = library.get_interval_estimates(
    scores, lambda x: np.array([each(x) for each in AGGREGATES]), reps=20_000
)
chance, its_interval = library.get_interval_estimates(
    {"pair": (scores["B"], scores["A"])}, metrics.probability_of_improvement, reps=2000
)
shares, bands = library.create_performance_profile(scores, thresholds, reps=5000)
recorded = {
    "scores": scores,
    "aggregates": {x: np.vstack([values[x], intervals[x]]).T for x in scores},
    "improvement": np.append(chance["pair"], its_interval["pair"]),
    "thresholds": thresholds,
    "profiles": {x: np.vstack([shares[x], bands[x]]) for x in scores},
}
text = json.dumps(recorded, default=lambda array: array.round(10).tolist())
(Path(__file__).parents[1] / "fixtures" / "rliable.json").write_text(text + "\n")
