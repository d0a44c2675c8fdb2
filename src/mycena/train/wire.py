"""Writes the fields of protocol buffers."""

from __future__ import annotations

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def delimited(number: int, *chunks: bytes | memoryview) -> list[bytes | memoryview]:
    return [varint(number << 3 | DELIMITED) + varint(sum(map(len, chunks))), *chunks]
