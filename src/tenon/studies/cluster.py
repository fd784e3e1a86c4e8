"""Trains a study's runs on the nodes of a Ray cluster.

No shared disk is needed. A node trains in its own folder and sends each new checkpoint back, so a
run whose node dies can resume on any other node.
"""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tenon.envs.workers.cluster import connected
from tenon.storage.files import despite_readers, replacing, writing
from tenon.studies.placement import Placement
from tenon.studies.runner import Event, Job, LocalRunner, Runner
from tenon.training import layout

_SECONDS_BETWEEN_VISITS = 0.25
_SECONDS_BETWEEN_LOOKS_AT_NODES = 5.0


class FileChunk(NamedTuple):
    """The contents of one of a run's files, from `offset` to the end."""

    trial: str
    name: str
    offset: int
    data: bytes

    def write(self, study: Path) -> None:
        path = study / self.trial / self.name
        if self.offset:
            with writing(path), path.open("r+b") as file:
                file.seek(self.offset)
                file.write(self.data)
        else:
            with despite_readers(), replacing(path) as partial:
                partial.write_bytes(self.data)


class FolderReader:
    """Reads what has changed in a run's folder since the last read."""

    def __init__(self, study: Path, trial: str) -> None:
        self._folder, self._trial = study / trial, trial
        self._sent: dict[Path, tuple[int, int]] = {}

    def chunks(self) -> list[FileChunk]:
        chunks = []
        # The latest checkpoint is read first and written last, so the logs never lag behind it.
        for file in reversed(layout.run_files(self._folder)):
            status, (changed, sent) = file.stat(), self._sent.get(file, (0, 0))
            if (status.st_mtime_ns, status.st_size) != (changed, sent):
                offset = sent if file.name == layout.METRICS or file.match(layout.EVENTS) else 0
                with file.open("rb") as opened:
                    opened.seek(offset)
                    chunks.append(FileChunk(self._trial, file.name, offset, opened.read()))
                self._sent[file] = status.st_mtime_ns, offset + len(chunks[-1].data)
        return chunks[::-1]


class Node:
    """The Ray actor that trains runs on a node, in a temporary folder."""

    def __init__(self, working_folder: Path) -> None:
        self._runner = LocalRunner(1, working_folder)
        self._scratch = tempfile.TemporaryDirectory(prefix="tenon-")
        self._folder = Path(self._scratch.name, "runs")
        self._reader: FolderReader | None = None

    def start(self, job: Job, chunks: list[FileChunk]) -> tuple[list[Event], list[FileChunk]]:
        shutil.rmtree(self._folder, ignore_errors=True)
        for chunk in chunks:
            chunk.write(self._folder)
        self._reader, self._trial = None, job.trial.name
        self._runner.start(job._replace(folder=self._folder))
        return [], []

    def visit(self) -> tuple[list[Event], list[FileChunk]]:
        events = self._runner.events()
        # Read no files until the run reports, since it first cuts its log back to its checkpoint.
        if any(each.kind != "warning" for each in events):
            self._reader = self._reader or FolderReader(self._folder, self._trial)
        return events, self._chunks()

    def close(self) -> tuple[list[Event], list[FileChunk]]:
        self._runner.close()
        chunks = self._chunks()
        self._scratch.cleanup()
        return [], chunks

    def _chunks(self) -> list[FileChunk]:
        return self._reader.chunks() if self._reader else []


class ClusterRunner(Runner):
    def __init__(self, ray: Any, placement: Placement) -> None:
        self._ray, self._placement = ray, placement
        self._actor: Any = None
        self._closing: Any = None
        self._next_look = 0.0

    def start(self, job: Job) -> None:
        if self._actor is None:
            self._options = self._placement.take()
            self._actor = self._ray.remote(**self._options)(Node).remote(Path.cwd())
        self._folder, saved = job.folder, FolderReader(job.folder, job.trial.name).chunks()
        self._pending, self._due = self._actor.start.remote(job, saved), 0.0

    def events(self) -> list[Event]:
        if self._pending is None:
            if time.monotonic() >= self._due:
                self._pending = self._actor.visit.remote()
            return []
        try:
            events = self._receive(self._pending, 0)
        except self._ray.exceptions.GetTimeoutError:
            return self._lost("No node of its kind is left.") if self._is_stranded() else []
        except self._ray.exceptions.RayError as error:
            return self._lost(str(error))
        self._pending, self._due = None, time.monotonic() + _SECONDS_BETWEEN_VISITS
        return events

    def hang_up(self) -> None:
        if self._actor is not None and self._closing is None:
            self._closing = self._actor.close.remote()

    def close(self) -> None:
        self.hang_up()
        if self._actor is not None:
            # An actor that never found a node has nothing to send.
            with suppress(self._ray.exceptions.RayError):
                if self._pending is not None:
                    self._receive(self._pending, 5)
                self._receive(self._closing, 120)
            self._end_actor()

    def _is_stranded(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS_AT_NODES
        return self._placement.is_stranded(self._options)

    def _lost(self, reason: str) -> list[Event]:
        self._end_actor()
        return [Event("lost", reason)]

    def _end_actor(self) -> None:
        self._ray.kill(self._actor)
        self._placement.give_back(self._options)
        self._actor = self._closing = None

    def _receive(self, reference: Any, seconds: float) -> list[Event]:
        events, chunks = self._ray.get(reference, timeout=seconds)
        for chunk in chunks:
            chunk.write(self._folder)
        return events


def cluster_runners(address: str, count: int) -> list[Runner]:
    ray = connected(address)
    placement = Placement(ray.nodes)
    return [ClusterRunner(ray, placement) for _ in range(count)]
