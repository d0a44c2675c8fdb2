"""Cells that hold other cells. Each member is an attribute, named by its key."""

from __future__ import annotations

import operator
import re
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from mycena.common import modes
from mycena.nn.arguments import refusal
from mycena.nn.cell import Cell

__all__ = ["SequentialCell", "CellList", "CellDict"]


class _Container(Cell):
    _keys: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._keys)

    def _members(self) -> dict[str, Cell]:
        return {key: getattr(self, key) for key in self._keys}

    def _prefix(self) -> str:
        """What the present members' names say of the path to this container."""
        for path, parameter in self.parameters_and_names():
            if parameter.name.endswith(path):
                return parameter.name.removesuffix(path)
        return ""

    def _check_member(self, key: str, cell: Cell) -> None:
        if not isinstance(cell, Cell):
            raise refusal(self, f"each member must be a Cell, but got {type(cell).__name__}.", TypeError)
        self._check_insertion(key, cell, Cell)

    def _hold(self, members: Mapping[str, Cell], *, rename: bool = True) -> None:
        """Replace the members. Those that are new, or under a new key, have their parameters renamed."""
        old = self._members()
        if "_keys" in vars(self):  # It is not being built.
            modes.refuse_in_capture(f"a {self.cls_name} is being changed, which a graph cannot do.")
        moved = {key: cell for key, cell in members.items() if key not in old or old[key] is not cell}
        for key, cell in moved.items():
            self._check_member(key, cell)
        if rename and self._auto_prefix:
            prefix = self._prefix()
            for key, cell in moved.items():
                cell.update_parameters_name(f"{prefix}{key}.")
        for key in old:
            del vars(self)[key]
        vars(self).update(members)
        self._keys = tuple(members)

    def insert_child_to_cell(self, child_name: str, child_cell: Any) -> None:
        self._hold({**self._members(), child_name: child_cell}, rename=False)


class _Sequence(_Container):
    def _prefix(self) -> str:
        """What precedes the last mention of its member's key in the first parameter's name.

        That is more than the path if a member has a part with the same key, but checkpoints have these names.
        """
        for path, parameter in self.parameters_and_names():
            found = re.match(rf"(.*\.|){re.escape(path.partition('.')[0])}\.", parameter.name)
            return found[1] if found else super()._prefix()
        return ""

    def __iter__(self) -> Iterator[Cell]:
        return iter([getattr(self, key) for key in self._keys])

    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise refusal(self, f"the index {index} is out of range for {len(self)} cells.", IndexError)
        return self._keys[index]

    def _hold_numbered(self, cells: Iterable[Cell]) -> None:
        self._hold({str(position): cell for position, cell in enumerate(cells)})

    def _is_numbered(self) -> bool:
        return all(key.isdigit() for key in self._keys)

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return getattr(self, self._key(index))
        # The part shares its members with the whole, so their parameters keep their names.
        part = object.__new__(SequentialCell if isinstance(self, SequentialCell) else CellList)
        part._hold({key: getattr(self, key) for key in self._keys[index]}, rename=False)
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._hold({**self._members(), self._key(index): cell})

    def __delitem__(self, index: int | slice) -> None:
        gone = self._keys[index] if isinstance(index, slice) else [self._key(index)]
        kept = {key: cell for key, cell in self._members().items() if key not in gone}
        if self._is_numbered():
            self._hold_numbered(kept.values())
        else:
            self._hold(kept)

    def append(self, cell: Cell) -> None:
        """Add a cell at the end."""
        number = len(self)
        while str(number) in self._keys:
            number += 1
        self._hold({**self._members(), str(number): cell})


class SequentialCell(_Sequence):
    """Passes its input through cells in turn. They are given one by one, as a list, or as a dict by name."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and isinstance(args[0], list | tuple | Mapping) else args
        if isinstance(cells, Mapping):
            self._hold(cells)
        else:
            self._hold_numbered(cells)

    @property
    def cell_list(self) -> tuple[Cell, ...]:
        return tuple(self)

    @cell_list.setter
    def cell_list(self, cells: Iterable[Cell]) -> None:
        listed = list(cells)
        keys = self._keys if len(listed) == len(self) else map(str, range(len(listed)))
        self._hold(dict(zip(keys, listed)), rename=False)

    def construct(self, input_data: Any) -> Any:
        for key in self._keys:
            input_data = modes.call_user(getattr(self, key), input_data)
        return input_data


class CellList(_Sequence):
    """A list whose cells are registered, which those in a plain list are not."""

    def __init__(self, cells: Iterable[Cell] = (), /, *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(cells)

    def insert(self, index: int, cell: Cell) -> None:
        """Add a cell before the one at `index`."""
        cells = list(self)
        cells.insert(index, cell)
        self._hold_numbered(cells)

    def extend(self, cells: Iterable[Cell]) -> Self:
        """Add cells at the end."""
        if not isinstance(cells, Iterable):
            raise refusal(self, f"expected a list of cells, but got {type(cells).__name__}.", TypeError)
        self._hold_numbered([*self, *cells])
        return self

    __iadd__ = extend


class CellDict(_Container):
    """A dict from names to cells, which are registered."""

    def __init__(self, cells: Any = (), /, *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.update(cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise refusal(self, f"there is no cell named {key!r}.", KeyError)
        return getattr(self, key)

    def __setitem__(self, key: str, cell: Cell) -> None:
        self.update({key: cell})

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        return self._members().keys()

    def values(self) -> ValuesView[Cell]:
        return self._members().values()

    def items(self) -> ItemsView[str, Cell]:
        return self._members().items()

    def update(self, cells: Any) -> None:
        """Add or replace cells, from a mapping or from pairs of a name and a cell."""
        self._hold({**self._members(), **dict(cells)})

    def pop(self, key: str) -> Cell:
        """Remove a cell and return it."""
        cell = self[key]
        self._hold({name: each for name, each in self.items() if name != key})
        return cell

    def clear(self) -> None:
        self._hold({})
