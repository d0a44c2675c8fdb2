"""Transforms of a sequence of tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mycena.dataset.checks import numpy_dtype
from mycena.dataset.pipeline.randomness import Draws
from mycena.dataset.text.vocabulary import strings
from mycena.dataset.transforms.base import Transform
from mycena.nn.arguments import flag, integer, refusal, signed

__all__ = ["AddToken", "Ngram", "SlidingWindow", "ToNumber", "Truncate", "TruncateSequencePair"]


def _sequence(value: np.ndarray) -> np.ndarray:
    if not value.ndim:
        raise ValueError("it needs a sequence, and not one value. Tokenize the text first.")
    return value


class AddToken(Transform):
    """Adds a token at the beginning or end of the last axis."""

    def __init__(self, token: str, begin: bool = True) -> None:
        self.token, self.begin = token, flag(self, "begin", begin)

    def _apply(self, value: Any) -> np.ndarray:
        tokens = _sequence(strings(value))
        added = np.full((*tokens.shape[:-1], 1), self.token)
        return np.concatenate([added, tokens] if self.begin else [tokens, added], -1)


class Truncate(Transform):
    """Keeps at most the first `max_seq_len` of the last axis."""

    def __init__(self, max_seq_len: int) -> None:
        self.max_seq_len = integer(self, "max_seq_len", max_seq_len)

    def _apply(self, value: np.ndarray) -> np.ndarray:
        return _sequence(value)[..., : self.max_seq_len]


class TruncateSequencePair(Transform):
    """Shortens the longer of two sequences until together they have at most `max_length` elements."""

    def __init__(self, max_length: int) -> None:
        self.max_length = integer(self, "max_length", max_length)

    def _run(self, values: Sequence[Any], draws: Draws) -> Sequence[Any]:
        first, second = map(_sequence, values)
        second = second[: max(self.max_length // 2, self.max_length - len(first))]
        return first[: self.max_length - len(second)], second


class SlidingWindow(Transform):
    """Every run of `width` elements of a sequence, as the rows of a matrix."""

    def __init__(self, width: int, axis: int = 0) -> None:
        self.width = integer(self, "width", width)
        if signed(self, "axis", axis) not in (0, -1):
            raise refusal(self, f"'axis' must be 0 or -1, but got {axis}.")

    def _apply(self, value: np.ndarray) -> np.ndarray:
        if value.ndim != 1:
            raise ValueError(f"the sequence must have one axis, but its shape is {value.shape}.")
        if len(value) < self.width:
            return value[:0]
        return np.lib.stride_tricks.sliding_window_view(value, self.width).copy()


class Ngram(Transform):
    """Every run of `n` tokens, joined. Each pad is a token and how many of it, at most n - 1, to add."""

    def __init__(
        self,
        n: int | Sequence[int],
        left_pad: tuple[str, int] = ("", 0),
        right_pad: tuple[str, int] = ("", 0),
        separator: str = " ",
    ) -> None:
        self.lengths = [integer(self, "n", each) for each in (n if isinstance(n, Sequence) else [n])]
        self._pads = [[token] * integer(self, "pad", count, 0) for token, count in (left_pad, right_pad)]
        self.separator = separator

    def _apply(self, value: Any) -> np.ndarray:
        (left, right), grams = self._pads, []
        for length in self.lengths:
            tokens = [*left[: length - 1], *_sequence(strings(value)).tolist(), *right[: length - 1]]
            grams += [
                self.separator.join(tokens[at : at + length]) for at in range(len(tokens) - length + 1)
            ] or [""]
        return np.array(grams)


class ToNumber(Transform):
    """Reads strings as numbers. One that the dtype cannot hold is an error."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = numpy_dtype(self, "data_type", data_type)
        if self.data_type.kind not in "iuf":
            raise refusal(self, f"'data_type' must be numeric, but got {data_type}.", TypeError)

    def _apply(self, value: Any) -> np.ndarray:
        read = float if self.data_type.kind == "f" else int
        try:
            with np.errstate(over="raise"):
                numbers = np.array(list(map(read, strings(value).ravel().tolist())), self.data_type)
        except (OverflowError, FloatingPointError):
            raise ValueError(f"{value} does not fit in {self.data_type}.") from None
        return numbers.reshape(np.shape(value))
