"""Index arithmetic: sums of loop axes times extents, with division and remainder where unavoidable."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mycena.ir.extents import Extent, exact_quotient, hint, product, same, same_shape


class Axis:
    """A loop variable that runs from zero up to `extent`. Axes compare by identity."""

    __slots__ = ("extent",)

    def __init__(self, extent: Extent) -> None:
        self.extent = extent

    def __repr__(self) -> str:
        return f"axis{id(self) // 16 % 1000}<{self.extent}>"


@dataclass(frozen=True)
class Quotient:
    """`dividend // divisor`, rounded down."""

    dividend: Index
    divisor: Extent


@dataclass(frozen=True)
class Remainder:
    dividend: Index
    divisor: Extent


@dataclass(frozen=True, eq=False)
class Indirect:
    """An index computed from data, by a scalar expression whose value is known to be below `extent`."""

    expression: Any
    extent: Extent


Atom: TypeAlias = Axis | Quotient | Remainder | Indirect
Indices: TypeAlias = "tuple[Index, ...]"


class Index:
    """`constant + sum(atom * coefficient)`. Immutable, and compared by structure."""

    __slots__ = ("terms", "constant", "_hash", "_atoms")

    def __init__(self, terms: dict[Atom, Extent] | None = None, constant: Extent = 0) -> None:
        self.terms = terms or {}
        self.constant = constant
        self._hash: int | None = None
        self._atoms: list[Atom] | None = None

    @staticmethod
    def of(atom: Atom) -> Index:
        return ZERO if isinstance(atom, Axis) and same(atom.extent, 1) else Index({atom: 1})

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index) or hash(self) != hash(other):
            return False
        return self.terms == other.terms and same(self.constant, other.constant)

    def __repr__(self) -> str:
        return " + ".join([*(f"{atom}*{factor}" for atom, factor in self.terms.items()), str(self.constant)])

    def __add__(self, other: Index | Extent) -> Index:
        if not isinstance(other, Index):
            return self if same(other, 0) else Index(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
            if same(terms[atom], 0):
                del terms[atom]
        return Index(terms, self.constant + other.constant)

    def __mul__(self, factor: Extent) -> Index:
        if same(factor, 1):
            return self
        if same(factor, 0):
            return ZERO
        return Index({atom: own * factor for atom, own in self.terms.items()}, self.constant * factor)

    def __sub__(self, other: Index | Extent) -> Index:
        return self + other * -1

    def __floordiv__(self, divisor: Extent) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Extent) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: Extent) -> tuple[Index, Index]:
        whole, rest = self._split_multiples(divisor)
        low, high = rest.bounds()
        if low >= 0 and high < divisor:
            return whole, rest
        # (coarse * step + fine) // (step * rest) ignores `fine` when that stays below `step`.
        for step in sorted(rest.terms.values(), key=hint, reverse=True):
            smaller = exact_quotient(divisor, step) if hint(step) > 1 else None
            if smaller is not None:
                coarse, fine = rest._split_multiples(step)
                low, high = fine.bounds()
                if low >= 0 and high < step:
                    quotient, remainder = divmod(coarse, smaller)
                    return whole + quotient, remainder * step + fine
        inner = rest.sole_atom()
        merged = inner.dividend // (inner.divisor * divisor) if isinstance(inner, Quotient) else None
        return whole + (merged or Index.of(Quotient(rest, divisor))), Index.of(Remainder(rest, divisor))

    def _split_multiples(self, divisor: Extent) -> tuple[Index, Index]:
        """`whole` and `rest` such that this index is `whole * divisor + rest`."""
        whole: dict[Atom, Extent] = {}
        rest: dict[Atom, Extent] = {}
        for atom, factor in self.terms.items():
            quotient = exact_quotient(factor, divisor)
            if quotient is None:
                rest[atom] = factor
            else:
                whole[atom] = quotient
        if isinstance(self.constant, int) and isinstance(divisor, int):
            carried: Extent = self.constant // divisor
        else:
            carried = exact_quotient(self.constant, divisor) or 0
        return Index(whole, carried), Index(rest, self.constant - carried * divisor)

    def sole_atom(self) -> Atom | None:
        """The atom, if this index is just one."""
        if len(self.terms) == 1 and same(self.constant, 0):
            ((atom, factor),) = self.terms.items()
            return atom if same(factor, 1) else None
        return None

    def bounds(self) -> tuple[Extent, Extent]:
        """The least and greatest value, both included."""
        low = high = self.constant
        for atom, factor in self.terms.items():
            if isinstance(atom, Quotient):
                first, last = (bound // atom.divisor for bound in atom.dividend.bounds())
            else:
                first, last = 0, (atom.divisor if isinstance(atom, Remainder) else atom.extent) - 1
            if factor < 0:
                first, last = last, first
            low, high = low + first * factor, high + last * factor
        return low, high

    def atoms(self) -> list[Atom]:
        """Every atom, with those inside quotients and remainders."""
        if self._atoms is None:
            self._atoms = list(self.terms)
            for atom in self.terms:
                if type(atom) is Quotient or type(atom) is Remainder:
                    self._atoms += atom.dividend.atoms()
        return self._atoms

    def substitute(
        self, replacements: Mapping[Axis, Index], rewrite: Callable[[Indirect], Indirect] | None = None
    ) -> Index:
        result = Index(None, self.constant)
        for atom, factor in self.terms.items():
            if isinstance(atom, Axis):
                replaced = replacements.get(atom) or Index.of(atom)
            elif isinstance(atom, Indirect):
                replaced = Index.of(rewrite(atom) if rewrite else atom)
            else:
                parts = divmod(atom.dividend.substitute(replacements, rewrite), atom.divisor)
                replaced = parts[isinstance(atom, Remainder)]
            result = result + replaced * factor
        return result


ZERO = Index()


def dot(indices: Sequence[Index], strides: Sequence[Extent]) -> Index:
    """The flat position, with each `x // d * d + x % d` in it put back together as `x`."""
    terms: dict[Atom, Extent] = {}
    constant: Extent = 0
    for index, stride in zip(indices, strides, strict=True):
        constant = constant + index.constant * stride
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * stride
    return _recombine(
        Index({atom: factor for atom, factor in terms.items() if not same(factor, 0)}, constant)
    )


def _recombine(total: Index) -> Index:
    for atom, factor in total.terms.items():
        if isinstance(atom, Remainder):
            quotient = (atom.dividend // atom.divisor) * (factor * atom.divisor)
            if all(same(total.terms.get(part, 0), own) for part, own in quotient.terms.items()):
                return _recombine(total - quotient + (atom.dividend - Index.of(atom)) * factor)
    return total


def reshaped(indices: Sequence[Index], shape: Sequence[Extent], new_shape: Sequence[Extent]) -> Indices:
    """The position in `new_shape` of the element that is at `indices` in `shape`. Neither is empty."""
    if same_shape(shape, new_shape):
        return tuple(indices)
    old = [(index, extent) for index, extent in zip(indices, shape) if not same(extent, 1)]
    new = [dimension for dimension, extent in enumerate(new_shape) if not same(extent, 1)]
    result = [ZERO] * len(new_shape)
    # Dimensions are matched in the smallest groups of equal size, so that they stay independent.
    while old and new:
        sources, targets = [old.pop()], [new.pop()]
        while old or new:
            have, want = product(extent for _, extent in sources), product(new_shape[at] for at in targets)
            if same(have, want) and old and new:
                break
            if old and (not new or hint(have) < hint(want)):
                sources.append(old.pop())
            else:
                targets.append(new.pop())
        strides = [product(extent for _, extent in sources[:count]) for count in range(len(sources))]
        flat = dot([index for index, _ in sources], strides)
        for dimension in targets[:-1]:
            flat, result[dimension] = divmod(flat, new_shape[dimension])
        result[targets[-1]] = flat
    return tuple(result)


def new_axes(shape: Sequence[Extent]) -> tuple[list[Axis], Indices]:
    """Fresh axes that cover `shape`, and the indices that they form. An extent of one needs no axis."""
    axes = [Axis(extent) for extent in shape]
    return [axis for axis in axes if not same(axis.extent, 1)], tuple(map(Index.of, axes))
