"""Knows which memory the user can reach around Mycena, through NumPy or DLPack.

Such memory may be read or written at any moment, so no operator on it can wait in the queue.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from mycena.common.data import memory_owner

_LEAST_SWEEP = 1024


class _Lent(np.ndarray):
    """NumPy bases a view on the memory's owner, skipping views between unless one is of another class."""


class _Loans:
    def __init__(self) -> None:
        self.by_owner: dict[int, list[weakref.ref[Any]]] = {}
        self._until_sweep = _LEAST_SWEEP

    def note(self, array: Any) -> None:
        """The memory of `array` is shared for as long as that object lives."""
        self._until_sweep -= 1
        if self._until_sweep <= 0:
            for owner, loans in list(self.by_owner.items()):
                loans[:] = [loan for loan in loans if loan() is not None]
                if not loans:
                    self.by_owner.pop(owner, None)
            self._until_sweep = _LEAST_SWEEP + sum(map(len, list(self.by_owner.values())))
        self.by_owner.setdefault(id(memory_owner(array)), []).append(weakref.ref(array))

    def lend(self, array: np.ndarray) -> np.ndarray:
        """A view of `array` that every view taken from it keeps alive, so that the loan's end is known."""
        view = array.view(_Lent).view().view(np.ndarray)
        self.note(view)
        return view

    def is_shared(self, owner: int) -> bool:
        """`owner` is the id of what `memory_owner` gives."""
        return any(loan() is not None for loan in reversed(self.by_owner.get(owner, ())))


loans = _Loans()
