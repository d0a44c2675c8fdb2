"""What the formats share: their contents, and a reader that cannot overrun."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from mycena.common.files import PARTIAL_SUFFIX
from mycena.ir.dtypes import DType
from mycena.runtime.buffers import allocate

Chunk: TypeAlias = bytes | memoryview

MOST_AXES = 64


@dataclass
class Contents:
    entries: dict[str, np.ndarray | str] = field(default_factory=dict)
    progress: str = ""
    """How far training had come, as JSON. It is kept where other readers do not look."""


class DamageError(Exception):
    """Why a file is not a whole checkpoint. The caller adds the file's name."""


class Reader:
    """Reads a file once through, keeping a checksum. No claimed size is believed beyond the file's own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        self.position = file.seek(0)
        self.checksum = 0

    def peek(self, position: int, count: int) -> bytes:
        self._file.seek(position)
        found = self._file.read(count)
        self._file.seek(self.position)
        return found

    def _advance(self, count: int) -> None:
        if count > self.size - self.position:
            raise DamageError(f"it is cut short: {count} bytes should follow byte {self.position}.")
        self.position += count

    def take(self, count: int) -> bytes:
        self._advance(count)
        found = self._file.read(count)
        if len(found) < count:
            raise DamageError("it shrank while it was being read.")
        self.checksum = zlib.crc32(found, self.checksum)
        return found

    def take_array(self, count: int) -> np.ndarray:
        """Bytes in memory that a tensor can keep."""
        self._advance(count)
        array = allocate((count,), np.dtype(np.uint8))
        if self._file.readinto(array.data) < count:  # type: ignore[attr-defined]
            raise DamageError("it shrank while it was being read.")
        self.checksum = zlib.crc32(array.data, self.checksum)
        return array


def typed(name: str, content: np.ndarray, dtype: DType, shape: Sequence[int]) -> np.ndarray:
    """Bytes as the elements of the entry `name`."""
    if len(shape) > MOST_AXES or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise DamageError(f"the shape of {name!r} is beyond any tensor's.")
    if math.prod(shape) * dtype.itemsize != content.size:
        raise DamageError(f"{name!r} has {content.size} bytes, which is not {tuple(shape)} of {dtype}.")
    if dtype.kind == "bool":
        # Generated code takes a Bool's byte to be 0 or 1.
        np.minimum(content, 1, out=content)
    return content.view(dtype.numpy).reshape(shape)


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def checksum_of(chunks: Iterable[Chunk], checksum: int = 0) -> int:
    for chunk in chunks:
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def remove_partials(folder: Path, prefix: str) -> None:
    """Remove what a killed process left of the files that it was writing under names with this prefix."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        if re.match(rf"\.{re.escape(prefix[:40])}(_\d+)?[-.]", path.name):
            path.unlink(missing_ok=True)
