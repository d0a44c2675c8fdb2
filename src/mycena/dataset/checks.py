"""Checks of the arguments that describe a pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mycena.dataset.pipeline.blocks import PadInfo
from mycena.ir.dtypes import DType
from mycena.nn.arguments import integer, refusal


def columns(owner: object, name: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
        raise refusal(owner, f"'{name}' must be a name or a list of names, but got {given!r}.", TypeError)
    if not names or not all(names) or len(set(names)) < len(names):
        raise refusal(owner, f"'{name}' must be distinct names that are not empty, but got {given!r}.")
    return list(names)


def optional_columns(owner: object, name: str, given: Any) -> list[str] | None:
    return None if given is None else columns(owner, name, given)


def workers(owner: object, count: Any) -> int | None:
    return None if count is None else integer(owner, "num_parallel_workers", count)


def function(owner: object, name: str, given: Any) -> Callable[..., Any]:
    if not callable(given):
        raise refusal(owner, f"'{name}' must be callable, but got {given!r}.", TypeError)
    return given


def no_cache(owner: object, cache: Any) -> None:
    if cache is not None:
        raise refusal(owner, "the cache server is not supported: leave 'cache' out.", NotImplementedError)


def keywords(owner: object, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise refusal(owner, f"there is no argument '{name}'.", TypeError)


def numpy_dtype(owner: object, name: str, given: Any) -> np.dtype[Any]:
    try:
        if given is None:
            raise TypeError
        return given.numpy if isinstance(given, DType) else np.dtype(given)
    except TypeError:
        raise refusal(owner, f"'{name}' must be a dtype, but got {given!r}.", TypeError) from None


def pad_info(owner: object, given: Any) -> PadInfo | None:
    if given is None:
        return None
    if not isinstance(given, dict) or not all(
        entry is None or (isinstance(entry, tuple | list) and len(entry) == 2) for entry in given.values()
    ):
        raise refusal(owner, f"'pad_info' must map columns to (shape, value), but got {given!r}.", TypeError)
    return dict(given)


def split_sizes(sizes: Any, total: int) -> list[int]:
    """Row counts, from counts or from fractions."""
    if not isinstance(sizes, list | tuple) or not sizes:
        raise refusal(
            "split", f"'sizes' must be a list of ints or of fractions, but got {sizes!r}.", TypeError
        )
    if all(isinstance(size, int | np.integer) for size in sizes):
        counts = [integer("split", "sizes", size) for size in sizes]
        if sum(counts) != total:
            raise refusal("split", f"{sizes} do not add up to the dataset's {total} rows.", RuntimeError)
        return counts
    if not all(0 < size <= 1 for size in sizes) or not math.isclose(sum(sizes), 1, abs_tol=1e-5):
        raise refusal("split", f"fractions must be above 0 and add up to 1, but got {sizes}.")
    counts = [round(size * total) for size in sizes]
    shortfall = total - sum(counts)
    counts[next((at for at, count in enumerate(counts) if count + shortfall > 0), 0)] += shortfall
    if min(counts) < 1:
        raise refusal("split", f"{sizes} of {total} rows leaves a part empty.", RuntimeError)
    return counts
