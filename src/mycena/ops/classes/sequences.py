"""The classes that compare and constrain sequences of symbols."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mycena.common.dispatch import as_tensor
from mycena.ir import dtypes
from mycena.ops import core, creation, indexing, reductions, scattering
from mycena.ops.classes.base import Primitive
from mycena.ops.parsing import sizes

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "EditDistance", "NoRepeatNGram",
]  # fmt: skip


class NoRepeatNGram(Primitive):
    """Gives the least float to each next word that would repeat an n-gram of its sequence."""

    def __init__(self, ngram_size: int = 1) -> None:
        self._configure(ngram_size=ngram_size)

    def __call__(self, state_seq: Tensor, log_probs: Tensor) -> Tensor:
        length, size = as_tensor(state_seq, self.name).shape[-1], self.ngram_size
        if size < 1 or state_seq.shape[:-1] != log_probs.shape[:-1]:
            raise self._refusal(
                f"n-grams of {size} need shapes that agree, not {state_seq.shape} and {log_probs.shape}."
            )
        if length < size:
            return core.copy(log_probs)
        grams = core.windows(state_seq, sizes=(size,), strides=(1,), dilations=(1,))
        repeats = reductions.all(grams[..., :-1] == state_seq[..., None, length - size + 1 :], -1)
        nothing = creation.zeros(log_probs.shape, dtypes.int32)
        barred = scattering.tensor_scatter_elements(nothing, grams[..., -1], repeats, -1, "add") > 0
        return indexing.masked_fill(log_probs, barred, float(log_probs.dtype.float_info.min))


def _sequences(indices: Tensor, values: Tensor) -> dict[tuple[int, ...], list[Any]]:
    """The symbols of each sequence in a sparse tensor, in the order stored."""
    found: dict[tuple[int, ...], list[Any]] = {}
    for coordinates, value in zip(indices.tolist(), values.tolist(), strict=True):
        found.setdefault(tuple(coordinates[:-1]), []).append(value)
    return found


def _levenshtein(first: Sequence[Any], second: Sequence[Any]) -> int:
    row = steps = np.arange(len(second) + 1)
    for symbol in first:
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + np.not_equal(second, symbol)))
        # Insertions cost one each, which a running minimum accounts for all at once.
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


class EditDistance(Primitive):
    """Levenshtein's distances between sequences along the last axis of sparse tensors. It runs eagerly."""

    def __init__(self, normalize: bool = True) -> None:
        self._configure(normalize=normalize)

    def __call__(
        self,
        hypothesis_indices: Tensor,
        hypothesis_values: Tensor,
        hypothesis_shape: Any,
        truth_indices: Tensor,
        truth_values: Tensor,
        truth_shape: Any,
    ) -> Tensor:
        extents = [sizes(shape, self.name, "shape")[:-1] for shape in (hypothesis_shape, truth_shape)]
        distances = np.zeros(np.maximum(*extents), np.float32)
        guesses, truths = (
            _sequences(hypothesis_indices, hypothesis_values),
            _sequences(truth_indices, truth_values),
        )
        for place in guesses.keys() | truths.keys():
            truth = truths.get(place, [])
            distance = _levenshtein(guesses.get(place, []), truth)
            distances[place] = (
                distance if not self.normalize else distance / len(truth) if truth else math.inf
            )
        return core.copy(distances)
