import json
import zipfile
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from numpy.testing import assert_equal

import tenon
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.demonstrations import limits
from tests.support import small_ppo
from tests.tasks import Cue

OBSERVATIONS = np.arange(12, dtype=np.float32).reshape(6, 2)
ACTIONS = np.array([[0], [1], [1], [0]])
REWARDS = np.array([1.0, 2, 3, 4])


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def recorded(observation="Dict and Tuple", action="Dict and Tuple"):
    task = {"observation": observation, "action": action}
    return tenon.Agent(Cue, small_ppo(), env_kwargs=task).record(3, deterministic=False)


def test_stable_baselines_layout():
    starts = np.array([True, False, False, True])
    np.savez("a", obs=OBSERVATIONS[:4], actions=ACTIONS, rewards=REWARDS, episode_starts=starts)
    loaded = Demonstrations.load("a.npz")
    assert loaded.returns == [6, 4]
    assert_equal(loaded[1], {"observations": [[6, 7]], "actions": [[0]], "rewards": [4]})


def test_imitation_layout_whose_infos_are_never_read():
    arrays = {"obs": OBSERVATIONS, "acts": ACTIONS, "rews": REWARDS, "indices": [3]}
    np.savez("a", **arrays, terminal=[True, False], infos=np.array([Trap()]))
    first, second = Demonstrations.load("a.npz")
    assert (len(first["observations"]), "terminated" in first) == (4, False)
    assert_equal((second["observations"], second["terminated"]), ([[8, 9], [10, 11]], False))
    assert not Path("unpickled").exists()


def test_baselines_layout_unless_it_is_pickled():
    by_episode = {"obs": OBSERVATIONS[:4].reshape(2, 2, 2), "acs": ACTIONS.reshape(2, 2, 1)}
    np.savez("a", **by_episode, rews=REWARDS.reshape(2, 2), ep_rets=[3, 7])
    assert Demonstrations.load("a.npz").returns == [3, 7]
    np.savez("b", obs=np.array([Trap()]), acs=np.array([Trap()]))
    with pytest.raises(TenonError, match=r"pickled.*convert it"):
        Demonstrations.load("b.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["expert.npz", "no suffix", "mine/expert-v0"])
@pytest.mark.parametrize("observation", ["Dict and Tuple", "picture", "Discrete"])
def test_what_is_saved_is_loaded(name, observation):
    demonstrations = recorded(observation)
    demonstrations.save(name)
    assert_equal(list(Demonstrations.load(name)), list(demonstrations))


def test_numpy_alone_reads_the_file_and_masks_survive():
    demonstrations = recorded(action="masked")
    demonstrations.save("expert.npz")
    with np.load("expert.npz") as arrays:
        assert {name: arrays[name].shape for name in ("observations/c/0", "actions", "masks")} == {
            "observations/c/0": (9,),
            "actions": (6,),
            "masks": (6, 4),
        }
        assert arrays["lengths"].tolist() == [2, 2, 2]
    assert_equal(list(Demonstrations.load("expert.npz")), list(demonstrations))


def test_minari_reads_the_dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    demonstrations = recorded()
    demonstrations.save("expert-v0")
    dataset = minari.load_dataset("expert-v0")
    assert dataset.action_space == Cue(action="Dict and Tuple").action_space
    assert [each.rewards.sum() for each in dataset.iterate_episodes()] == demonstrations.returns
    assert dataset[0].terminations.tolist() == [False, True]
    with pytest.raises(TenonError, match="never replaced"):
        demonstrations.save("expert-v0")


def test_what_a_dataset_needs_and_lacks_is_said():
    with pytest.warns(TenonWarning, match="repeated.*rewards are 0.*truncated.*widest"):
        Demonstrations([{"observations": [0.5], "actions": [1]}]).save("a", format="minari")
    assert_equal(Demonstrations.load("a/data")[0]["observations"], [0.5, 0.5])


@pytest.mark.parametrize("key", ["arm/angle", 0])
def test_a_key_that_a_dataset_cannot_hold_is_refused_and_an_archive_takes_it(key):
    episode = {"observations": [{key: 1}, {key: 2}], "actions": [0], "terminated": True}
    with pytest.raises(TenonError, match="can't hold the key"):
        Demonstrations([episode]).save("a-v0")
    Demonstrations([episode]).save("a.npz")
    assert_equal(Demonstrations.load("a.npz")[0], episode)


def test_a_dataset_leads_to_no_import_and_to_no_other_file():
    recorded().save("a-v0")
    with h5py.File("a-v0/data/main_data.hdf5", "a") as file:
        file["episode_3"] = h5py.ExternalLink("other.hdf5", "/")
    with pytest.raises(TenonError, match="holds links"):
        Demonstrations.load("a-v0")
    spec = json.dumps({"id": "A-v0", "entry_point": "trap:Env"})
    Path("a-v0/data/metadata.json").write_text(json.dumps({"env_spec": spec}))
    with pytest.raises(TenonError, match="imports no environment"):
        Demonstrations.load("a-v0")


@pytest.mark.parametrize("name", ["expert.npz", "expert-v0"])
def test_a_file_that_would_unpack_past_the_limit_is_refused(name, monkeypatch):
    recorded("picture").save(name)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(TenonError, match="past the limit"):
        Demonstrations.load(name)


def claims_terabytes():
    with zipfile.ZipFile("bad.npz", "w") as archive:
        for name in ("obs", "acs"):
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (2**20, 2**20)}
                np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "Can't read.*Did you mean good.npz"),
        (lambda: Path("bad.npz").write_bytes(Path("good.npz").read_bytes()[:99]), "cut off"),
        (lambda: Path("bad.npz").mkdir(), "no data/metadata.json"),
        (lambda: np.savez("bad", states=[1]), r"\['states'\], are in no layout"),
        (lambda: np.savez("bad", tenon_format=3), "newer Tenon"),
        (lambda: np.savez("bad", tenon_format=1), "damaged: it has no array 'structure'"),
        (lambda: np.savez("bad", obs=[1], actions=[1, 1], episode_starts=[1, 0]), "obs has 1 rows"),
        (lambda: np.savez("bad", obs=["a.png"], actions=[1], episode_starts=[1]), "image files"),
        (claims_terabytes, "array 'obs' is damaged"),
    ],
)
def test_a_bad_file_is_refused(write, message):
    Demonstrations([{"observations": [0.5], "actions": [1]}]).save("good.npz")
    write()
    with pytest.raises(TenonError, match=message):
        Demonstrations.load("bad.npz")


STARTS = {"obs": OBSERVATIONS[:4], "actions": ACTIONS, "episode_starts": [1, 0, 0, 1]}
CUTS = {"obs": OBSERVATIONS, "acts": ACTIONS, "indices": [3]}
BY_EPISODE = {"obs": np.zeros((2, 2, 3)), "acs": np.zeros((2, 2))}


@pytest.mark.parametrize(
    ("arrays", "changes", "message"),
    [
        (None, {"lengths": [5, -1]}, r"lengths\[1\] is -1"),
        (None, {"lengths": [2, np.nan]}, r"lengths\[1\] is nan"),
        (None, {"lengths": [2, 3]}, "actions has 4 rows, and by its lengths the episodes need 5"),
        (None, {"lengths": [[2], [2]]}, "lengths is .* one row of numbers"),
        (None, {"observation_counts": [4]}, "observation_counts has 1 rows.* 2 episodes"),
        (None, {"terminated": [0, 7]}, r"terminated\[1\] is 7"),
        (None, {"rewards": None}, "no array 'rewards'"),
        (None, {"structure": "{"}, "array 'structure' is damaged"),
        (None, {"tenon_format": "two"}, "array 'tenon_format' is damaged"),
        (STARTS, {"rewards": [1]}, "rewards has 1 rows, and by its episode_starts"),
        (STARTS, {"actions": 3}, "actions is .* numbers for each step"),
        (CUTS, {"indices": [-1]}, r"indices\[0\] is -1"),
        (CUTS, {"indices": [3, 1]}, r"indices\[1\] is 1, after 3"),
        (CUTS, {"terminal": [True]}, "terminal has 1 rows"),
        (CUTS, {"acts": list("abcd")}, "acts is .* numbers for each step"),
        (BY_EPISODE, {"rews": [1, 2, 3, 4]}, r"rews, of shape \(4,\)"),
    ],
)
def test_the_array_at_fault_is_named(arrays, changes, message):
    if arrays is None:
        episode = {"observations": [0.5, 1], "actions": [1, 0], "rewards": [0, 1]}
        Demonstrations([episode] * 2).save("good.npz")
        with np.load("good.npz") as good:
            arrays = dict(good)
    np.savez("bad", **{name: x for name, x in (arrays | changes).items() if x is not None})
    with pytest.raises(TenonError, match=message):
        Demonstrations.load("bad.npz")


def test_the_part_of_a_dataset_at_fault_is_named():
    recorded().save("a-v0")
    with h5py.File("a-v0/data/main_data.hdf5", "a") as file:
        del file["episode_1/rewards"]
    with pytest.raises(TenonError, match=r"episode_1 in main_data\.hdf5 is damaged.*rewards"):
        Demonstrations.load("a-v0")
    Path("a-v0/data/metadata.json").write_text("{\n,}")
    with pytest.raises(TenonError, match=r"metadata\.json is damaged.*line 2"):
        Demonstrations.load("a-v0")
