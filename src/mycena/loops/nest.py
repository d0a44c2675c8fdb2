"""Loop nests: a set of axes and the stores made at each point. A back end chooses the loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mycena.ir.dtypes import DType
from mycena.ir.extents import Extent, exact_quotient, hint, product, same
from mycena.loops.index import Axis, Index, Indirect, Quotient, Remainder, new_axes, reshaped
from mycena.loops.scalar import (
    Access,
    Buffer,
    Expression,
    Rewriter,
    in_order,
    indirect_expressions,
    load,
)


@dataclass(frozen=True, eq=False)
class Store:
    """Writes `value` to `target`.

    With `combine` (add, multiply, maximum or minimum) and `scattered`, the value is combined with what
    the target holds. With `combine` alone this is a reduction: the target gets the combination of the
    values over the nest's reduced axes. With `scanned`, each point gets the combination so far, taken in the
    order of those axes; before a value joins it, that is multiplied by `factor` if there is one.
    """

    target: Access
    value: Expression
    combine: str | None = None
    scattered: bool = False
    scanned: bool = False
    factor: Expression | None = None

    @property
    def is_reduction(self) -> bool:
        return self.combine is not None and not self.scattered and not self.scanned


@dataclass(frozen=True, eq=False)
class Nest:
    """At each point of `axes`, listed outermost first, all loads happen and then all stores."""

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    reduced: frozenset[Axis] = frozenset()
    panel: Axis | None = None
    """Marks a contraction: a sum of products of two loads with affine indices. This axis is the
    innermost of the target and of the second load, and is short enough to stay in registers."""
    origins: tuple[Any, ...] = ()
    """What it was made from, for explanations: first the node whose result it stores, then those fused in."""

    @cached_property
    def expressions(self) -> list[Expression]:
        roots = [part for store in self.stores for part in (store.value, store.factor) if part is not None]
        roots += indirect_expressions(index for store in self.stores for index in store.target.indices)
        return in_order(roots)

    @cached_property
    def reads(self) -> list[Access]:
        """The distinct elements that a point loads."""
        loads = (expression.detail for expression in self.expressions if expression.operation == "load")
        return list({(access.buffer, access.indices): access for access in loads}.values())

    @cached_property
    def writes(self) -> list[Access]:
        return [store.target for store in self.stores]

    @cached_property
    def first_accesses(self) -> list[Access]:
        """One access to each buffer: a write if there is one."""
        found: dict[Buffer, Access] = {}
        for access in self.writes + self.reads:
            found.setdefault(access.buffer, access)
        return list(found.values())

    @cached_property
    def checks(self) -> bool:
        """Whether running the nest can report an error."""
        return any(expression.operation == "check" for expression in self.expressions)

    @cached_property
    def points(self) -> int:
        return hint(product(axis.extent for axis in self.axes))

    @cached_property
    def _dependencies(self) -> dict[Expression, frozenset[Axis]]:
        found: dict[Expression, frozenset[Axis]] = {}
        for expression in self.expressions:
            own = (atom for index in expression.indices() for atom in index.atoms() if isinstance(atom, Axis))
            found[expression] = frozenset(own).union(*(found[child] for child in expression.children))
        return found

    def axes_of(self, indices: Iterable[Index]) -> set[Axis]:
        """The axes along which any of the indices may change."""
        axes: set[Axis] = set()
        for index in indices:
            for atom in index.atoms():
                if isinstance(atom, Axis):
                    axes.add(atom)
                elif isinstance(atom, Indirect):
                    axes |= self._dependencies[atom.expression]
        return axes

    def footprint(self, access: Access) -> int:
        """About how many distinct bytes the nest touches through `access`."""
        elements = hint(product(axis.extent for axis in self.axes_of(access.indices)))
        return min(elements * access.buffer.dtype.itemsize, hint(access.buffer.bytes))

    @cached_property
    def footprints(self) -> dict[Buffer, int]:
        """About how many distinct bytes of each buffer the nest touches."""
        totals: dict[Buffer, int] = {}
        for access in self.writes + self.reads:
            totals[access.buffer] = min(
                totals.get(access.buffer, 0) + self.footprint(access), hint(access.buffer.bytes)
            )
        return totals

    def rewritten(
        self,
        replacements: Mapping[Axis, Index],
        on_load: Callable[[Access, Expression | None], Expression] = load,
        renamed: Mapping[Buffer, Buffer] | None = None,
    ) -> Nest:
        """This nest with other indices for some axes, which the axes in those indices take the place of."""
        rewriter = Rewriter(replacements, on_load, renamed)
        for expression in self.expressions:  # In this order the rewriter never recurses deeply.
            rewriter.expression(expression)
        stores = tuple(
            replace(
                store,
                target=rewriter.access(store.target),
                value=rewriter.expression(store.value),
                factor=None if store.factor is None else rewriter.expression(store.factor),
            )
            for store in self.stores
        )

        def successors(axes: Iterable[Axis]) -> list[Axis]:
            parts = (replacements[axis].terms if axis in replacements else [axis] for axis in axes)
            return [atom for part in parts for atom in part if isinstance(atom, Axis)]

        panel = successors([self.panel])[-1] if self.panel else None
        return Nest(
            tuple(successors(self.axes)), stores, frozenset(successors(self.reduced)), panel, self.origins
        )


def refined(nest: Nest) -> Nest:
    """The same nest, with axes split in two wherever that removes a division or a remainder."""
    while split := _useful_split(nest):
        axis, inner, outer = split
        nest = nest.rewritten({axis: Index({Axis(outer): inner, Axis(inner): 1})})
    return nest


def _useful_split(nest: Nest) -> tuple[Axis, Extent, Extent] | None:
    indices = [index for expression in nest.expressions for index in expression.indices()]
    indices += [index for access in nest.writes for index in access.indices]
    for index in indices:
        for atom in index.atoms():
            if not isinstance(atom, Quotient | Remainder):
                continue
            for axis, factor in atom.dividend.terms.items():
                if not isinstance(axis, Axis) or axis is nest.panel:
                    continue
                inner = exact_quotient(atom.divisor, factor if hint(factor) > 0 else -factor)
                if inner is not None and 1 < hint(inner) < hint(axis.extent):
                    outer = exact_quotient(axis.extent, inner)
                    if outer is not None:
                        return axis, inner, outer
    return None


def leading_axes(access: Access) -> dict[Axis, int]:
    """The axes that each cut one dimension into equal consecutive parts, one for each of their values."""
    atoms = [atom for index in access.indices for atom in index.atoms()]
    found = {}
    for dimension, (index, extent) in enumerate(zip(access.indices, access.buffer.shape)):
        for atom, factor in index.terms.items():
            if isinstance(atom, Axis) and atoms.count(atom) == 1 and same(factor * atom.extent, extent):
                low, high = (0, 0) if index.sole_atom() else (index - Index({atom: factor})).bounds()
                if low >= 0 and high < factor:
                    found[atom] = dimension
    return found


def identity_of(combine: str, dtype: DType) -> float:
    """The value that leaves others unchanged when combined with them."""
    return {"add": 0, "multiply": 1, "maximum": dtype.limits[0], "minimum": dtype.limits[1]}[combine]


def copy_nest(source: Buffer, target: Buffer) -> Nest:
    """Copies between buffers of one size, pairing their elements in row-major order."""
    axes, indices = new_axes(target.shape)
    written = Access(target, indices)
    axes.sort(key=lambda axis: -abs(hint(written.flat.terms.get(axis, 0))))
    value = load(Access(source, reshaped(indices, target.shape, source.shape)))
    return refined(Nest(tuple(axes), (Store(written, value),)))
