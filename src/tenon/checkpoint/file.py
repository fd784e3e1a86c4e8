"""The checkpoint file: a snapshot's arrays as safetensors, and the rest as JSON in its header.

A snapshot is a nesting of dictionaries, lists and tuples over arrays, numbers, text and None.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tenon.checkpoint.migrations import FORMAT, migrated
from tenon.errors import TenonError, brief, fault, nearest
from tenon.storage.files import replacing
from tenon.storage.packing import pack, unpack

AGENT, MODEL = "agent", "model"
"""What a file may hold."""
_OF_THE_OTHER_KIND = {
    AGENT: "holds a model of a plant, not an agent. Pass it as --env, or to DynamicsModel.load.",
    MODEL: "holds an agent, not a model of a plant. Pass a file from tenon fit or model.save.",
}
_MAX_HEADER_BYTES = 100_000_000
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as Stable-Baselines3, PyTorch and NumPy write",
    b"\x89HDF": "an HDF5 file",
    **{bytes([0x80, protocol]): "a pickle, which Tenon never opens" for protocol in range(2, 6)},
}


def write(
    path: Path, snapshot: dict[str, Any], superseded: Sequence[Path] = (), kind: str = AGENT
) -> None:
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(pack(snapshot, "", arrays))
    checksums = list(_checksums(text, arrays).values())
    header = {
        "tenon_format": str(FORMAT),
        "snapshot": text,
        "crc32": checksums[-1],
        "crc32_so_far": " ".join(checksums),
    } | ({} if kind == AGENT else {"tenon_kind": kind})
    with replacing(path, superseded) as partial:
        try:
            save_file(arrays, partial, header)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read(path: Path, kind: str = AGENT) -> dict[str, Any]:
    with _opened(path, kind) as (file, header):
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        _require_intact(header, arrays)
        snapshot = unpack(json.loads(header["snapshot"]), arrays)
        # A model's layout has not changed since its first format.
        return migrated(snapshot, int(header["tenon_format"])) if kind == AGENT else snapshot


def peek(path: Path, *keys: str) -> list[Any]:
    """Returns some top-level entries, without reading or verifying the rest of a large file.

    The entries aren't migrated, so use this only for those that are the same in every format.
    """
    with _opened(path, AGENT) as (file, header):
        packed = json.loads(header["snapshot"])
        return [unpack(packed[key], _Lazily(file)) for key in keys]


@contextmanager
def blaming_damage(path: Path) -> Iterator[None]:
    """Reports errors from unpacking a snapshot in the block as damage to the file."""
    try:
        yield
    except TenonError:
        raise
    except (
        SafetensorError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as e:
        raise TenonError(f"{path} is damaged ({fault(e)}). Use another copy of it.") from e


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, str]]]:
    with blaming_damage(path):
        _check_envelope(path)
        with safe_open(path, "numpy", backend="pread") as file:
            header = file.metadata() or {}
            if "tenon_format" not in header:
                raise TenonError(f"{path} is another library's safetensors file, not a checkpoint.")
            if int(header["tenon_format"]) > FORMAT:
                raise TenonError(
                    f"{path} is in format {int(header['tenon_format'])}, from a newer Tenon. This "
                    f"one reads up to format {FORMAT}: upgrade it."
                )
            if header.get("tenon_kind", AGENT) != kind:
                raise TenonError(f"{path} {_OF_THE_OTHER_KIND[kind]}")
            yield file, header


def _check_envelope(path: Path) -> None:
    """Checks from its header that the file is a complete checkpoint, and explains if not."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(9)
            length = int.from_bytes(start[:8], "little")
            fits = start[8:] == b"{" and length <= min(size - 8, _MAX_HEADER_BYTES)
            header = b"{" + file.read(max(length - 1, 0)) if fits else None
    except OSError as error:
        beside = [str(each) for each in path.parent.glob("*.tenon")]
        raise TenonError(f"Can't read {path}: {error.strerror}.{nearest(path, beside)}") from None

    claimed, part = 8 + max(length, 1), "its header"
    if header is not None:
        entries = json.loads(header).items()
        ends = sorted((claimed + x.get("data_offsets", [0, 0])[1], name) for name, x in entries)
        claimed = ends[-1][0] if ends else claimed
        part = next((f"the array {brief(name)}" for end, name in ends if end > size), part)
    elif start[8:] != b"{":
        known = [kind for magic, kind in _OTHER_FORMATS.items() if start.startswith(magic)]
        if path.suffix.lower() == ".zip":
            raise TenonError(
                f"{path} is not a Tenon checkpoint. If Stable-Baselines3 saved it, it holds "
                "pickles, which Tenon never opens. Load it yourself in Python, as with "
                "PPO.load(path), and pass the model as start_from."
            )
        if known or size > 8:
            kind = f" It is {known[0]}." if known else ""
            raise TenonError(
                f"{path} is not a Tenon checkpoint.{kind} Pass a file that Tenon saved."
            )
    if claimed > size:
        raise TenonError(
            f"{path} is cut off in {part}, or is damaged: it claims {claimed:,} bytes and has "
            f"{size:,}. Copy it again, or use an earlier checkpoint."
        )


def _checksums(text: str, arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Returns the running checksum after each part. The last one covers the whole file."""
    crc = zlib.crc32(text.encode())
    checksums = {"the JSON in its header": f"{crc:08x}"}
    for name in sorted(arrays):
        crc = zlib.crc32(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode(), crc)
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
        checksums[f"the array {brief(name)}"] = f"{crc:08x}"
    return checksums


def _require_intact(header: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> None:
    found = _checksums(header["snapshot"], arrays)
    if list(found.values())[-1] != header["crc32"]:
        # Older files store only the final checksum.
        for part, written in zip(found, header.get("crc32_so_far", "").split(), strict=False):
            if found[part] != written:
                raise ValueError(f"{part} doesn't match its checksum")
        raise ValueError("its checksum doesn't match")


class _Lazily:
    def __init__(self, file: Any) -> None:
        self._file = file

    def __getitem__(self, name: str) -> np.ndarray:
        return self._file.get_tensor(name)
