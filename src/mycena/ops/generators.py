"""Random streams as objects, which can be seeded, saved and restored."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from mycena.common import modes
from mycena.common.data import Concrete, wrap
from mycena.common.dispatch import array_of, as_tensor
from mycena.common.errors import bad_call
from mycena.ir.dtypes import uint8
from mycena.ops.mutation import overwrite
from mycena.ops.random import chosen_stream, new_stream, streams

if TYPE_CHECKING:
    from mycena.common.tensor import Tensor

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
]  # fmt: skip

_STATE_BYTES = 24
"""The key, the counter and the seed."""


class Generator:
    """A stream of random numbers, for the operators that take a `generator`. It starts from seed 0."""

    def __init__(self) -> None:
        modes.refuse_in_capture("a Generator is being created, which a graph cannot do.")
        self._seed, self._own = 0, new_stream(0, None)

    def _stream(self) -> Tensor:
        return self._own

    def initial_seed(self) -> int:
        """The seed that the stream last started from."""
        modes.refuse_in_capture("initial_seed reads a setting that a graph would freeze.")
        return self._seed

    def _restore(self, seed: int, state: Tensor) -> None:
        # In place, so that functions which are already compiled follow.
        overwrite(self._stream(), state, "Generator")
        self._seed = seed

    def manual_seed(self, seed: int) -> Self:
        """Start afresh from `seed`."""
        if not isinstance(seed, int | np.integer):
            raise bad_call(TypeError, "manual_seed", f"'seed' must be an int, but got {seed!r}.")
        modes.refuse_in_capture("manual_seed changes a generator, which a graph cannot do.")
        seed = int(seed) % 2**64
        self._restore(seed, new_stream(seed, None))
        return self

    def seed(self) -> int:
        """Start afresh from an unpredictable seed, and give that."""
        return self.manual_seed(int.from_bytes(os.urandom(7))).initial_seed()

    def get_state(self) -> Tensor:
        """A vector of bytes, from which `set_state` carries on."""
        words = np.append(array_of(self._stream(), "get_state"), np.uint64(self.initial_seed()))
        return wrap(Concrete.of(words.astype("<u8").view(np.uint8)))

    def set_state(self, state: Tensor) -> None:
        if as_tensor(state, "set_state").dtype is not uint8 or state.shape != (_STATE_BYTES,):
            raise bad_call(ValueError, "set_state", "'state' must be a tensor that get_state gave.")
        words = np.frombuffer(array_of(state, "set_state").tobytes(), "<u8").astype(np.uint64)
        self._restore(int(words[2]), wrap(Concrete.of(words[:2])))


class _DefaultGenerator(Generator):
    """The stream of the operators that are given neither a seed nor a generator."""

    def __init__(self) -> None:
        pass

    def _stream(self) -> Tensor:
        return streams.state(None)

    @property
    def _seed(self) -> int:
        return streams.default_seed

    @_seed.setter
    def _seed(self, seed: int) -> None:
        streams.default_seed = seed


default_generator: Generator = _DefaultGenerator()
seed, initial_seed = default_generator.seed, default_generator.initial_seed
manual_seed = default_generator.manual_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state


@contextlib.contextmanager
def drawing_from(generator: Generator | None) -> Iterator[None]:
    """Make random operators use `generator`, if there is one, in place of the default stream."""
    if not isinstance(generator, Generator | None):
        raise bad_call(TypeError, "generator", f"it must be a Generator or None, but got {generator!r}.")
    token = chosen_stream.set(None if generator is None else generator._stream())
    try:
        yield
    finally:
        chosen_stream.reset(token)
