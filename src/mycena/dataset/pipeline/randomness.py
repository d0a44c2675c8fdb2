"""Random numbers that are a function of where a row is, and not of when or by whom it is computed."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np

Item = TypeVar("Item")
Seeder: TypeAlias = Callable[[int], None] | None

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def mix(state: int, word: int) -> int:
    """Output number `word` of SplitMix64 (Steele et al., 2014). Chained, it hashes several integers."""
    z = (state + _GOLDEN * (word + 1)) & _MASK
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
    return z ^ z >> 31


class Draws:
    """One row's numbers for one transform. Making a NumPy generator would cost more than most transforms."""

    __slots__ = ("_state", "_taken")

    def __init__(self, state: int) -> None:
        self._state, self._taken = state, 0

    def word(self) -> int:
        self._taken += 1
        return mix(self._state, self._taken)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * (self.word() >> 11) * 2.0**-53

    def chance(self, probability: float) -> bool:
        return self.uniform() < probability

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return low + self.word() % (high - low + 1)

    def choice(self, items: Sequence[Item]) -> Item:
        return items[self.word() % len(items)]

    def shuffled(self, items: Sequence[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self.word())

    def generator(self) -> np.random.Generator:
        """For whole arrays, and for other distributions."""
        return np.random.default_rng(self.word())


class GlobalState:
    """The state of `random` and `np.random`, which users' functions draw from."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy: Any = np.random.get_state(legacy=False)

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)

    def is_current(self) -> bool:
        now = GlobalState()
        return self._python == now._python and pickle.dumps(self._numpy) == pickle.dumps(now._numpy)


def seed_globals(state: int) -> None:
    # Both are the Mersenne Twister, and would give the same numbers for one seed.
    random.seed(mix(state, 0))
    np.random.seed(divmod(mix(state, 1), 2**32))


class Watcher:
    """Seeds the global generators, and notices whether anything draws from them in between."""

    _drew = False
    _seeded: GlobalState | None = None

    def saw_draws(self) -> bool:
        self._drew = self._drew or (self._seeded is not None and not self._seeded.is_current())
        return self._drew

    def seed(self, state: int) -> None:
        drew = self.saw_draws()
        seed_globals(state)
        self._seeded = None if drew else GlobalState()


class PrivateGlobals:
    """A stream of the global generators for code that runs in turns with the training loop."""

    def __init__(self, state: int) -> None:
        self._seed = state
        self._paused: GlobalState | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        outside = GlobalState()
        if self._paused is None:
            seed_globals(self._seed)
        else:
            self._paused.restore()
        try:
            yield
        finally:
            self._paused = GlobalState()
            outside.restore()
