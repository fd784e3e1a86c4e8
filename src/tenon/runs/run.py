"""Everything about an agent that a checkpoint holds."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from tenon.algorithms import LEARNERS
from tenon.collection.environment import DEFAULT_COPIES, Environment
from tenon.errors import TenonError
from tenon.runs import checkpoint
from tenon.runs.provenance import Provenance
from tenon.runs.training import Training
from tenon.settings import Algorithm, algorithm_named
from tenon.settings.algorithm import overridden, to_plain, undecided
from tenon.settings.values import NUM_ENVS, SEED
from tenon.spaces.interface import Interface
from tenon.spaces.masks import MaskOrigin


@dataclass
class Run:
    seed: int
    num_envs: int
    provenance: Provenance
    interface: Interface
    training: Training
    automatic: list[str]
    """The settings that were left to Tenon, which may decide again when others change."""
    mask_origin: MaskOrigin | None = None
    is_whole: bool = True
    """False after loading a policy alone."""

    @classmethod
    def new(cls, environment: Environment, given: Algorithm, seed: int, copies: int | None) -> Self:
        fixed = environment.fixed_size()
        if copies is not None and fixed not in (None, copies):
            raise TenonError(
                f"num_envs={copies} can't apply: env is already made, with {fixed}. To have it "
                "copied, pass an id, class or function that makes a single environment."
            )
        copies = fixed or copies or DEFAULT_COPIES
        interface = Interface(*environment.spaces(), given)
        settings = LEARNERS[type(given)].resolve(interface.resolve(given), interface, copies)
        training = Training(settings, interface, seed)
        automatic = [name for name, value in vars(given).items() if value == "auto"]
        return cls(seed, copies, Provenance.of(environment), interface, training, automatic)

    @classmethod
    def read(cls, path: Path, changes: dict[str, Any]) -> Self:
        snapshot = checkpoint.read(path)
        with checkpoint.blaming_damage(path):
            saved = algorithm_named(snapshot["algorithm"])(**snapshot["settings"])
            seed, copies = SEED.parse(snapshot["seed"]), NUM_ENVS.parse(snapshot["num_envs"])
            interface = Interface.restore(snapshot["spaces"], saved)
            automatic = list(snapshot["automatic"])

        settings = overridden(saved, changes)
        if settings != saved:
            automatic = [name for name in automatic if changes.get(name, "auto") == "auto"]
            settings = LEARNERS[type(saved)].resolve(
                undecided(settings, automatic), interface, copies
            )

        with checkpoint.blaming_damage(path):
            training = Training(settings, interface, seed)
            training.restore(snapshot, saved)
            origin = snapshot["mask_origin"] and MaskOrigin(snapshot["mask_origin"])
            provenance = Provenance(**snapshot["environment"])
        is_whole = "learner" in snapshot
        return cls(seed, copies, provenance, interface, training, automatic, origin, is_whole)

    def snapshot(self, policy_only: bool = False) -> dict[str, Any]:
        settings = self.training.settings
        return {
            "tenon": version("tenon-rl"),
            "algorithm": settings.name,
            "settings": to_plain(settings),
            "automatic": self.automatic,
            "seed": self.seed,
            "num_envs": self.num_envs,
            "environment": vars(self.provenance),
            "spaces": self.interface.snapshot(),
            "mask_origin": self.mask_origin and self.mask_origin.value,
            "folder": None,
            **self.training.snapshot(policy_only or not self.is_whole),
        }
