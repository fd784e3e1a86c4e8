"""The metrics log, in JSON Lines and as TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Self

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from tenon.learners.additions import Metrics
from tenon.storage.files import writing
from tenon.training import layout


class MetricsLog:
    """A log that continues from `steps`, dropping what a killed run wrote after its checkpoint."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._path = folder / layout.METRICS
        with writing(self._path):
            with self._path.open("ab") as lines:
                lines.truncate(_length_up_to(self._path, steps))
            # TensorBoard reads files in the order of their names, and two may share a second.
            self._events = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
            restart = SessionLog(status=SessionLog.START)
            self._events.write_event(
                Event(wall_time=time.time(), step=steps + 1, session_log=restart)
            )

    def write(self, metrics: Metrics) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        event = Event(wall_time=time.time(), step=metrics["steps"], summary=Summary(value=values))
        with writing(self._path):
            with self._path.open("ab") as lines:
                lines.write(json.dumps(metrics).encode() + b"\n")
            self._events.write_event(event)
            self._events.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._path):
            self._events.close()


def _length_up_to(path: Path, steps: int) -> int:
    """Returns the length in bytes of the complete lines up to step `steps`."""
    lines = path.read_bytes().splitlines(keepends=True)
    while lines:
        try:
            if lines[-1].endswith(b"\n") and json.loads(lines[-1])["steps"] <= steps:
                break
        except (ValueError, LookupError, TypeError):
            pass
        lines.pop()
    return sum(map(len, lines))
