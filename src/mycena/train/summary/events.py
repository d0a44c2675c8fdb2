"""TensorBoard's format: `Event` protocol buffers, each framed by its length and two checksums.

The numbers below are those of the fields in TensorBoard's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mycena.common.extras import optional
from mycena.dataset.vision.codecs import encode_png
from mycena.train import wire

google_crc32c = optional("google_crc32c", "summary")

_BUCKETS = 30
_GRID_COLUMNS = 8
_STRING = 7
_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9,
    "bool": 10, "uint16": 17, "complex128": 18, "uint32": 22, "uint64": 23,
}  # fmt: skip


def _message(*fields: tuple[int, Any]) -> bytes:
    parts: list[bytes | memoryview] = []
    for number, value in fields:
        if isinstance(value, np.float32):
            parts += [wire.varint(number << 3 | wire.FIXED32), struct.pack("<f", value)]
        elif isinstance(value, float):
            parts += [wire.varint(number << 3 | wire.FIXED64), struct.pack("<d", value)]
        elif isinstance(value, int):
            parts += [wire.varint(number << 3 | wire.VARINT), wire.varint(value % 2**64)]
        else:
            parts += wire.delimited(number, value.encode() if isinstance(value, str) else value)
    return b"".join(parts)


def _framed(event: bytes) -> bytes:
    def checked(content: bytes) -> bytes:
        crc = google_crc32c.value(content)
        return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(event))) + checked(event)


def header() -> bytes:
    return _framed(_message((1, time.time()), (3, "brain.Event:2")))


def _scalar(value: np.ndarray) -> bytes:
    with np.errstate(over="ignore"):
        return _message((2, np.float32(value.item())))


def _histogram(value: np.ndarray) -> bytes:
    numbers = value.astype(np.float64).ravel()
    numbers = numbers[np.isfinite(numbers)]
    least, most = (numbers.min(), numbers.max()) if numbers.size else (0.0, 0.0)
    edges = np.linspace(least, most, 1 + (_BUCKETS if least < most else 1))
    counts = np.histogram(numbers, edges)[0]
    totals = enumerate(map(float, (least, most, numbers.size, numbers.sum(), numbers @ numbers)), 1)
    return _message(
        (5, _message(*totals, (6, edges[1:].astype("<f8").tobytes()), (7, counts.astype("<f8").tobytes())))
    )


def _image(batch: np.ndarray) -> bytes:
    """A grid of the images.

    Floats up to 1 are scaled to 255, and those outside 0 to 255 are stretched to fit.
    """
    images = np.nan_to_num(np.moveaxis(batch, 1, 3) if batch.shape[1] in (1, 3) else batch).astype(np.float64)
    least, most = images.min(), images.max()
    if least < 0 or most > 255:
        images = (images - least) * 255 / (most - least or 1)
    elif most <= 1 and batch.dtype != np.uint8:
        images *= 255
    count, height, width, channels = images.shape
    columns = min(count, _GRID_COLUMNS)
    cells = np.zeros((math.ceil(count / columns) * columns, height, width, channels), np.uint8)
    cells[:count] = images.round()
    grid = (
        cells.reshape(-1, columns, height, width, channels)
        .swapaxes(1, 2)
        .reshape(-1, columns * width, channels)
    )
    return _message((4, _message(*enumerate(grid.shape, 1), (4, encode_png(grid).tobytes()))))


def _tensor(value: np.ndarray) -> bytes:
    if value.dtype.name not in _DTYPES:
        value = value.astype(np.float32)
    shape = _message(*((2, _message((1, extent))) for extent in value.shape))
    return _message((8, _message((1, _DTYPES[value.dtype.name]), (2, shape), (4, value.tobytes()))))


def _text(text: str) -> bytes:
    # TensorBoard shows it as Markdown, in which indented lines are left as they are.
    literal = "".join(f"    {line}\n" for line in text.splitlines())
    return _message(
        (8, _message((1, _STRING), (2, b""), (8, literal))), (9, _message((1, _message((1, "text")))))
    )


ENCODERS: dict[str, Callable[[Any], bytes]] = {
    "scalar": _scalar,
    "histogram": _histogram,
    "image": _image,
    "tensor": _tensor,
    "text": _text,
}


def event(step: int, plugin: str, name: str, value: Any) -> bytes:
    summary = _message((1, _message((1, name)) + ENCODERS[plugin](value)))
    return _framed(_message((1, time.time()), (2, step), (5, summary)))
