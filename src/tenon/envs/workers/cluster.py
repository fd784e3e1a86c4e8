"""Connects to a Ray cluster, and steps a shard of environments on it."""

import logging
from contextlib import suppress
from typing import Any

from tenon.envs.workers.worker import RemoteWorker, Report, WorkerService
from tenon.errors import TenonError, brief, needing


def connected(address: str) -> Any:
    """Returns the `ray` module, after connecting unless the user has already done so."""
    with needing("ray", "A cluster"):
        import ray
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise TenonError(
                f"Can't reach a Ray cluster at {brief(address)}: {error} Start one with `ray start "
                "--head`, and pass the address that it prints. HOST:6379 works only from one of "
                "the cluster's nodes: run this there, or first make this machine one, with `ray "
                "start --address=HOST:6379 --num-cpus=0`."
            ) from error
    return ray


def cores_of(address: str) -> int:
    if not (cores := int(connected(address).cluster_resources().get("CPU", 0))):
        raise TenonError(f"The Ray cluster at {address} has no CPUs. Add a node that has.")
    return cores


class ClusterWorker(RemoteWorker):
    def __init__(self, number: int, copies: range, timeout: float | None, address: str) -> None:
        super().__init__(number, copies, timeout)
        self._ray = connected(address)
        # The actor reserves no core, so that it can't wait forever behind the runs of a study.
        self._actor = self._ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_Service).remote()

    def _send(self, method: str, arguments: Any) -> None:
        self._pending = self._actor.serve.remote(method, arguments)

    def _receive(self, seconds: float) -> Report | None:
        try:
            return self._ray.get(self._pending, timeout=seconds)
        except self._ray.exceptions.GetTimeoutError:
            return None
        except self._ray.exceptions.RayError as error:
            raise self._failure(
                f"was lost on the cluster: {error}", "Check its node, and resume the run."
            ) from None

    def close(self) -> None:
        if self._ray.is_initialized():
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(self._actor.close.remote(), timeout=0.5 if self._is_busy else 5)
            self._ray.kill(self._actor)


class _Service(WorkerService):
    """A subclass for Ray, which rewrites the methods of any class that it makes an actor."""
