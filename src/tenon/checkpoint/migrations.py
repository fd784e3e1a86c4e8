"""Migrations from each checkpoint format to the next. Each one changes a snapshot in place.

They spell out names and values, and import nothing that might change later.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

Snapshot = dict[str, Any]


def _seats(snapshot: Snapshot, *algorithms: str) -> Iterator[Snapshot]:
    """Yields the seats that have a network, optionally only those of the named algorithms.

    GAIL's inner learner counts as one of the seat's algorithms.
    """
    for seat in snapshot["seats"]:
        if "settings" in seat:
            names = {seat["algorithm"], seat["settings"].get("learner")}
            if not algorithms or names.intersection(algorithms):
                yield seat


def _add_settings(snapshot: Snapshot, settings: dict[str, Any], *algorithms: str) -> None:
    """Adds missing settings, with values that reproduce the behaviour of older runs."""
    for seat in _seats(snapshot, *algorithms):
        seat["settings"] = settings | seat["settings"]


def _learners(snapshot: Snapshot, *algorithms: str) -> Iterator[Snapshot]:
    """Yields each seat's innermost learner. A policy-only file has none."""
    for seat in _seats(snapshot, *algorithms):
        if learner := seat.get("learner"):
            yield learner.get("learner", learner)


def _renamed(arrays: Snapshot, old: str, new: str) -> None:
    for name in [name for name in arrays if old in name]:
        arrays[name.replace(old, new)] = arrays.pop(name)


def _to_2(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"subtract_background": False})
    _add_settings(snapshot, {"step_timeout": "none"}, "ppo", "trpo", "sac", "dqn")
    _add_settings(snapshot, {"stacked_frames": False}, "sac", "dqn")


def _to_3(snapshot: Snapshot) -> None:
    absent = ("memory", "frame_stack", "encoder", "torso")
    _add_settings(snapshot, dict.fromkeys(absent, "none") | {"ordered": False})
    _add_settings(snapshot, {"critic_only": []}, "ppo", "trpo", "sac")
    _add_settings(snapshot, {"shared_features": True}, "ppo")
    for seat in _seats(snapshot, "bc", "gail"):
        if (learner := seat.get("learner")) and learner["examples"]:
            learner["examples"]["start"] = None
        if learner and seat["algorithm"] == "gail":
            learner["lately"] = None
    collector = snapshot.get("collector", {})
    if place := collector.get("place"):
        place["carried"] = [] if "ledgers" in collector else None
    for rows in _game_rows(collector.get("ledgers", ())):
        for view in (rows["view"], rows["next_view"]):
            view["memory"] = None


def _to_4(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"pull_to_best": True, "saturation_push": True}, "sac")
    _add_settings(snapshot, {"category_penalty_share": 0.01}, "gail")
    for seat in _seats(snapshot):
        seat["given"], learner = None, seat.get("learner") or {}
        for old, new in (("examples", "dataset"), ("lately", "rollout")):
            if old in learner:
                learner[new] = learner.pop(old)
    for seat in _seats(snapshot, "dqn"):
        copies = [arrays for _, arrays in (seat.get("pool") or {}).get("copies", ())]
        for arrays in (seat["policy"], *copies):
            _renamed(arrays, "head.epsilon", "head.exploration")
    for learner in _learners(snapshot, "trpo"):
        _renamed(learner["state"], "critic.torsos.0.", "critic.torso.")
    for learner in _learners(snapshot, "sac", "dqn"):
        state = learner["state"]
        _renamed(state, "head.epsilon", "head.exploration")
        if "warming" in state:
            state["log_temperature"] = state.pop("warming")
        anchor = [name for name in state if name.startswith("anchor.")]
        learner["first_actor"] = {name.removeprefix("anchor."): state.pop(name) for name in anchor}
    if collector := snapshot.get("collector"):
        _collector_to_4(collector)


def _collector_to_4(collector: Snapshot) -> None:
    place = collector["place"]
    if "ledgers" in collector:
        collector["builders"] = collector.pop("ledgers")
        for rows in _game_rows(collector["builders"]):
            rows["extras"] = np.zeros((len(rows["slot"]), 0))
            for name in ("view", "next_view"):
                rows[name] = tuple(
                    rows[name][x] for x in ("observation", "mask", "context", "memory")
                )
    if place and "sheets" in place:
        steps, numbers = zip(*place.pop("sheets"), strict=True)
        place["policy_states"] = place.pop("carried")
        place["log"] = {
            "steps": np.array(steps),
            "sizes": np.array([len(each) - 1 for each in numbers]),
            "numbers": np.concatenate([each[:-1] for each in numbers]),
            "last": np.array([each[-1] for each in numbers]),
        }
    elif place:
        place["policy_state"], place["env_state"] = place.pop("carried"), place.pop("state", None)
        place["log"] = journal = place.pop("journal", None)
        if journal:
            # A row's fingerprint moves from its end to its start.
            table = np.zeros((0, 0), np.float32) if journal["rows"] is None else journal["rows"]
            place["log"] = {
                "steps": journal["lengths"],
                "sizes": journal["lengths"] * table.shape[1],
                "numbers": np.roll(table, 1, axis=1).ravel(),
                "last": journal["view"],
            }


def _to_5(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"robust_normalization": False})
    _add_settings(snapshot, {"bound_features": False}, "gail")
    _add_settings(snapshot, {"search_for_reward": False}, "dqn")
    for seat in _seats(snapshot):
        if seat["algorithm"] != "bc":
            seat["settings"]["center_rewards"] = False
        learner = seat.get("learner")
        while learner:
            learner["totals"], learner = {}, learner.get("learner")
    if collector := snapshot.get("collector"):
        collector |= {"failures": 0, "waiting": 0, "paused_rng": None, "begun": None}


def _to_6(snapshot: Snapshot) -> None:
    if any(seat["settings"].get("value_atoms", "none") != "none" for seat in _seats(snapshot)):
        raise ValueError("its value_atoms lie where no release of Tenon has had them")
    _add_settings(snapshot, {"actor_layer_norm": False}, "ppo")
    plain = {"actor_layer_norm": False, "weight_norm": False, "value_atoms": "none"}
    _add_settings(snapshot, plain, "sac", "td3")
    _add_settings(snapshot, {"policy_delay": 1}, "sac")
    for seat in _seats(snapshot):
        seat.setdefault("is_searching", False)
    for learner in _learners(snapshot, "sac"):
        learner["state"]["entropy"] = np.zeros((), np.float32)


def _to_7(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"ordinal": "none"})


def _to_8(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"linear_prior": False}, "bc", "iql", "sac", "td3")
    _add_settings(snapshot, {"leeway": "none"}, "sac", "td3")
    for learner in _learners(snapshot):
        if "replay" in learner:
            learner["offline_samples"] = 0
    snapshot |= {"selected_on": 0, "evaluated": None}
    if "collector" in snapshot:
        snapshot["collector"]["keys_seen"] = []


_DEPENDED_ON_THE_TASK = (
    *("learning_rate", "max_grad_norm", "hidden", "activation", "actor_layer_norm", "epochs"),
    *("entropy_bonus", "batch_size", "warmup_steps", "epsilon", "policy_delay", "stacked_frames"),
    *("memory", "memory_size", "frame_stack", "ordered", "encoder", "torso", "critic_only"),
    *("normalize_observations", "robust_normalization", "subtract_background", "dueling"),
    *("layer_norm", "weight_norm", "value_atoms", "linear_prior", "inverse_temperature"),
    *("pretrain_updates", "cloning_weight", "leeway"),
)


def _to_9(snapshot: Snapshot) -> None:
    # Older files lack these settings. Their defaults are "auto", so write out the values that those
    # runs used.
    sizes = ("max_elements", "max_edges", "max_text_bytes", "pooling", "message_rounds")
    _add_settings(snapshot, {"memory_size": 64} | dict.fromkeys(sizes, "none"))
    _add_settings(snapshot, {"handover_steps": "none"}, "ppo", "trpo", "sac", "dqn")
    _add_settings(snapshot, {"actor_layer_norm": False}, "trpo", "a2c", "bc")
    _add_settings(snapshot, {"pretrain_updates": "none"}, "sac", "td3", "dqn")
    _add_settings(snapshot, {"weight_norm": False, "value_atoms": "none"}, "dqn")
    _add_settings(snapshot, {"cloning_weight": "none"}, "td3")
    for seat in (
        seat
        for seat in _seats(snapshot)
        if seat["algorithm"].startswith("own:")
        or str(seat["settings"].get("learner")).startswith("own:")
    ):
        own = {"pretrain_updates": "none", "weight_norm": False, "value_atoms": "none"}
        own = own if "buffer_size" in seat["settings"] else {}
        seat["settings"] = {"actor_layer_norm": False} | own | seat["settings"]
    for seat in (seat for seat in _seats(snapshot) if seat["kind"] == "learning"):
        settings, given = seat["settings"], seat.pop("given")
        # Formats before 4 don't record which values the user gave, so all count as given.
        left = [] if given is None else [x for x in _DEPENDED_ON_THE_TASK if x not in given]
        # It counted as given even where Tenon had chosen it.
        left.append("handover_steps")
        seat["asked"] = {x: "auto" for x in (*seat.pop("automatic"), *left) if x in settings}
        seat |= {"reasons": {}, "calls": None, "is_pretrained": seat.get("is_pretrained", False)}
    for seat in snapshot["seats"]:
        seat["spaces"] = dict.fromkeys(("table", "budget", "carried")) | seat["spaces"]
    for learner in (learner for learner in _learners(snapshot) if "replay" in learner):
        learner |= {"data": None, "is_in_a_later_task": False} | learner
    snapshot |= {"stage": 0, "was_from_the_user": False} | snapshot


def _to_10(snapshot: Snapshot) -> None:
    for seat in snapshot["seats"]:
        seat["spaces"] |= {"control": {}, "pairs": None}
    snapshot["positions"] = []
    if user_steps := snapshot.get("user_steps"):
        user_steps |= {"ended_at": None, "restarts": False}
    for seat in _seats(snapshot):
        seat["experience"] = {"record": None, "sample": None}
        settings = seat["settings"]
        # robust_normalization was the switch of these two as well.
        if "epochs" in settings:
            settings["weigh_calm_rollouts"] = settings["robust_normalization"]
        if "cg_damping" in settings:
            settings["rest_when_mastered"] = settings["robust_normalization"]
        if outer := seat.get("learner"):
            seat["learner"] = learner = _with_additions(outer)
            # A huge reward turned prioritized replay on, with its bias fully undone.
            if "priorities" in learner.get("replay", ()) and not settings["prioritized"]:
                settings |= {"prioritized": True, "importance_exponent": 1.0}


def _to_11(snapshot: Snapshot) -> None:
    cautious = {"prediction_weight": "none", "average_critics": False, "correct_returns": False}
    _add_settings(snapshot, cautious, "sac")


def _to_12(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"items": "none", "item_layers": 1})
    for seat in _seats(snapshot):
        settings = seat["settings"]
        seat.pop("is_searching", None)
        seat["call_steps"] = [0, 0]
        # A DQN that was still to find its first reward goes on searching for one.
        searches = settings.pop("search_for_reward", False)
        searches = searches and not seat["policy"]["rewards.largest_reward"]
        if "rollout_steps" in settings:
            settings["curiosity"] = "when_needed" if searches else "none"
        if "gae_lambda" in settings:
            settings |= {"magnet": "none", "mixed_strategy": False, "least_chance": 0.03}
        if "returns_so_far" in (learner := seat.get("learner") or {}):
            came_at, best = (None, 0.0) if searches else (0, 1.0)
            learner["feedback"] = {"steps": 0, "came_at": came_at, "best": best, "products": 0.0}
        if pool := seat.get("pool"):
            pool |= {"ratings": [0.0] * len(pool["copies"]), "games": [], "stake": 0.0}


def _to_13(snapshot: Snapshot) -> None:
    _add_settings(snapshot, {"clip_observations": "none"})
    for seat in _seats(snapshot):
        settings = seat["settings"]
        if settings.get("learner", seat["algorithm"]) not in ("dqn", "bc"):
            settings.setdefault("critic_hidden", "none")
        if feedback := (seat.get("learner") or {}).get("feedback"):
            feedback["easy_wins"] = 0


def _with_additions(outer: Snapshot) -> Snapshot:
    """Returns the innermost learner, with GAIL's discriminator and the first actor as additions."""
    learner = outer.pop("learner", outer)
    for each in (outer, learner):
        each["totals"] = {"sums": {}} | each["totals"]
    health, additions = learner["health"], {}
    is_rare = health.pop("has_rare_rewards", False)
    if "returns_so_far" in learner:
        learner |= {"has_rare_rewards": is_rare, "info_has_changes": False}
    if first_actor := learner.pop("first_actor", None):
        additions["hold"] = first_actor
    if outer is not learner:
        theirs = outer["health"]
        theirs.pop("has_rare_rewards", None)
        health["warned"] = [*health.get("warned", ()), *theirs.get("warned", ())]
        health["returns"] = theirs.pop("returns", [])
        additions["discriminator"] = outer
    return learner | {"additions": additions}


def _game_rows(builders: Any) -> Iterator[Snapshot]:
    return (each[part] for each in builders for part in ("rows", "pending") if each[part])


_STEPS = (_to_2, _to_3, _to_4, _to_5, _to_6, _to_7, _to_8, _to_9, _to_10, _to_11, _to_12, _to_13)
FORMAT = 1 + len(_STEPS)


def migrated(snapshot: Snapshot, written_in: int) -> Snapshot:
    if written_in < 1:
        raise ValueError(f"there is no format {written_in}")
    for step in _STEPS[written_in - 1 :]:
        step(snapshot)
    return snapshot
