"""Adding a feature to another either works, or is refused at once with a remedy that works.

"At once" is where the feature is asked for: in a constructor, or for `explore` and
`evaluate_every`, in that call and before any step.
"""

import re
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import tenon
from tenon import TenonError
from tests.features import (
    ALGORITHMS,
    CALLS,
    FEATURES,
    KINDS,
    agent_of,
    can_be_written,
    explore,
    learn,
)
from tests.support import weights

# Such as of a policy that is cloned, or of so short a training's health.
pytestmark = pytest.mark.filterwarnings("ignore::tenon.TenonWarning")

# Those that refuse some of the settings about environments.
FUSSY = {"JAX", "vector", "ready-made", "Spaces", "IQL", "BC", "centralized_critic"}

# What a user does on reading these words: the features that go, and those that come.
REMEDIES = {
    r"has no setting '(\w+)'": lambda name: ([name, f"{name} without masks"], []),
    r"[Ll]eave (?!it)(\w+) out": lambda name: ([name], []),
    r"^(\w+) .* Leave it out": lambda name: ([name, f"{name} without masks"], []),
    r"an id, class or function": lambda: (KINDS, []),
    r"such as tenon\.(\w+)\(\)": lambda name: (ALGORITHMS, [name]),
    r"Pass (?:one as|another|another as) evaluate_env": lambda: ([], ["evaluate_env"]),
    r"an Agent of its own, made with tenon\.Spaces": lambda: (KINDS, ["Spaces"]),
    r"as start_from to .* such as (\w+)": lambda x: (ALGORITHMS, [x, "start_from a clone"]),
    r"steps yourself, with explore and observe": lambda: (CALLS, ["explore"]),
    r"use (IQL), BC, or TD3": lambda name: (ALGORITHMS, [name]),
    r"Give both their masks": lambda: (["data without masks"], ["data"]),
}


def remedied(features, refusal):
    """The features that each of a refusal's remedies leads to."""
    changes = [
        change(*found.groups())
        for words, change in REMEDIES.items()
        if (found := re.search(words, refusal))
    ]
    results = [features.difference(gone).union(new) for gone, new in changes]
    assert results, f"{sorted(features)} is refused with no remedy: {refusal}"
    assert features not in results, f"A remedy doesn't apply to {sorted(features)}: {refusal}"
    return results


def train(agent, features):
    has_no_steps = "Spaces" in features and not {"IQL", "BC", "evaluate_every"} & features
    before = weights(agent)
    metrics = (explore if has_no_steps or "explore" in features else learn)(agent, features)
    assert ("evaluation_return" in metrics) == ("evaluate_every" in features)
    assert np.isfinite(weights(agent)).all()
    assert not np.array_equal(before, weights(agent))


@cache
def refusal_of(features, trains=True):
    """Why they are refused, or None if they work. A refusal that comes late is raised."""
    try:
        agent = agent_of(features)
    except TenonError as error:
        return str(error)
    with agent:
        try:
            if trains:
                train(agent, features)
        except TenonError as error:
            if agent.steps or features.isdisjoint(CALLS):
                raise
            # The call was at fault, and the agent is still good for something.
            train(agent, features.difference(CALLS))
            return str(error)
    return None


def check(features, tried=()):
    """Several features may be refused for several reasons, but remedies never lead in a circle."""
    assert features not in tried, f"The remedies for {sorted(features)} lead back to it."
    if refusal := refusal_of(features):
        for each in remedied(features, refusal):
            check(each, (*tried, features))


def feature_sets(names, most):
    return st.frozensets(st.sampled_from(names), min_size=2, max_size=most).filter(can_be_written)


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@seeded(3)
@given(feature_sets([x for x in FEATURES if x not in ("workers", "step_timeout")], 3))
def test_a_few_features_work_together_or_are_refused_at_once(features):
    check(features)


@pytest.mark.parametrize(
    "features",
    [
        # These were once refused at the first update, or with a remedy that didn't work.
        {"data without masks", "masks"},
        {"BC", "num_envs", "evaluate_every"},
        {"Spaces", "overlap"},
    ],
    ids=lambda features: ", ".join(sorted(features)),
)
def test_features_that_were_refused_late_or_wrongly(features):
    trains = "BC" in features
    assert (refusal_of(frozenset(features), trains) is None) == trains


def test_an_agent_that_cannot_learn_is_not_first_sent_for_an_evaluate_env():
    with pytest.raises(TenonError, match="with explore and observe"):
        agent_of({"Spaces"}).learn(1, evaluate_every=1)


@pytest.mark.slow
def test_overlap_leaves_the_users_own_loop_as_it_is_without():
    agents = [agent_of(features) for features in ({"overlap"}, set())]
    for agent in agents:
        explore(agent, set())
    np.testing.assert_allclose(*map(weights, agents), atol=1e-6)
    # Each kind of training takes over from the other, and no rollout is left behind.
    agent = agents[0].learn(1)
    steps = agent.steps
    assert explore(agent, set())["steps"] > steps
    agent.save("both.tenon")
    assert tenon.load("both.tenon")._run.trainer.snapshot_of_the_held() == {}


@pytest.mark.slow
def test_every_pair_of_features_works_or_is_refused_at_once_with_a_remedy_that_works():
    pairs = [frozenset(x) for x in combinations(FEATURES, 2) if can_be_written(x)]
    sound = set()
    for pair in pairs:
        trains = bool(pair.intersection(CALLS) and pair & {*KINDS, "IQL", "BC"})
        # Starting a process for each pair would take minutes. The trainings below have them.
        is_put_off = pair & {"workers", "step_timeout"} and not pair & FUSSY
        refusal = None if is_put_off else refusal_of(pair, trains)
        for each in remedied(pair, refusal) if refusal else ():
            if trains:
                check(each)
            else:
                assert refusal_of(each, trains) is None, f"{sorted(pair)}: {refusal}"
        sound |= set() if refusal else {pair}
    # Compiling each pair's programs would take half an hour, so each training has many pairs.
    left = [pair for pair in pairs if pair in sound]
    while left:
        features = grown(left[0], left, sound)
        while refusal := refusal_of(features):
            # Three features may not go together, though each two of them do.
            smaller = [x for x in remedied(features, refusal) if left[0] <= x]
            features = smaller[0] if smaller else left[0]
            assert smaller or refusal_of(features) is None
        left = [pair for pair in left if not pair <= features]


def grown(features, left, sound):
    """Adds the features that make most of the pairs that are left, and none but sound ones."""
    while True:
        gains = {
            new: sum(frozenset((new, x)) in left for x in features)
            for new in FEATURES
            if all(frozenset((new, x)) in sound for x in features)
        }
        if not any(gains.values()):
            return features
        features |= {max(gains, key=gains.get)}
