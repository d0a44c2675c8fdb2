"""Merges nests of one kernel that cover the same points, so that values pass between them in registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from mycena.ir.extents import same_shape
from mycena.loops.index import Index
from mycena.loops.nest import Nest, Store
from mycena.loops.scalar import Access, Buffer, Expression, load, operation_cost
from mycena.loops.steps import buffers_of
from mycena.passes.kernels import Kernel

_LOOK_BACK = 6
_MOST_OPERATIONS = 160
_MOST_BUFFERS = 14
"""Each needs a register for its address, and a stream in the prefetcher."""


def merge_loops(kernels: list[Kernel], external: Iterable[Buffer]) -> None:
    """Merge within each kernel, and then drop the stores that nothing reads any more."""
    for kernel in kernels:
        if kernel.work is not None and len(kernel.steps) > 1:
            _merge_within(kernel)
    readers = Counter(
        buffer for kernel in kernels for _, step in kernel.steps for buffer in buffers_of(step)[0]
    )
    readers.update(external)
    for kernel in kernels:
        for number, (position, step) in enumerate(kernel.steps):
            if isinstance(step, Nest) and len(step.stores) > 1:
                stores = _needed(step, readers) or step.stores
                if len(stores) < len(step.stores):
                    kernel.steps[number] = position, _succeed(kernel, step, replace(step, stores=stores))


def _needed(nest: Nest, readers: Counter[Buffer]) -> tuple[Store, ...]:
    """The stores that are read, and those whose check would otherwise not be made."""
    read = replace(nest, stores=tuple(store for store in nest.stores if readers[store.target.buffer]))
    return tuple(
        store
        for store in nest.stores
        if store in read.stores or (store.value.operation == "check" and store.value not in read.expressions)
    )


def _succeed(kernel: Kernel, old: Nest, new: Nest) -> Nest:
    for dimension in kernel.dimensions:
        dimension.axes[new] = dimension.axes.pop(old)
    return new


def _merge_within(kernel: Kernel) -> None:
    nests: list[Nest] = []
    for nest in kernel.nests:
        for position in reversed(range(max(0, len(nests) - _LOOK_BACK), len(nests))):
            earlier = nests[position]
            merged = _merged(kernel, earlier, nest)
            if merged is not None:
                nests[position] = _succeed(kernel, earlier, merged)
                break
            if _conflicts(earlier, nest):
                nests.append(nest)
                break
        else:
            nests.append(nest)
    kernel.steps = list(enumerate(nests))


def _conflicts(first: Nest, second: Nest) -> set[Buffer]:
    (read, written), (later_read, later_written) = buffers_of(first), buffers_of(second)
    return set(written).intersection(later_read + later_written) | set(read).intersection(later_written)


def _is_compatible(kernel: Kernel, first: Nest, second: Nest) -> bool:
    if (
        first.panel
        or second.panel
        or any(store.scattered or store.scanned for store in first.stores + second.stores)
    ):
        return False
    if not same_shape([axis.extent for axis in first.axes], [axis.extent for axis in second.axes]):
        return False
    pairs = dict(zip(second.axes, first.axes))
    if first.reduced and second.reduced and first.reduced != {pairs[axis] for axis in second.reduced}:
        return False
    if any(pairs[dimension.axes[second]] is not dimension.axes[first] for dimension in kernel.dimensions):
        return False
    buffers = {access.buffer for nest in (first, second) for access in nest.reads + nest.writes}
    operations = sum(operation_cost(part.operation) for part in first.expressions + second.expressions)
    return len(buffers) <= _MOST_BUFFERS and operations <= _MOST_OPERATIONS


def _merged(kernel: Kernel, first: Nest, second: Nest) -> Nest | None:
    if not _is_compatible(kernel, first, second):
        return None
    pairs = {later: Index.of(earlier) for later, earlier in zip(second.axes, first.axes)}
    conflicts = _conflicts(first, second)
    for buffer in conflicts:
        # Each point may depend only on the same point of the other nest.
        places = {access.flat for access in first.reads + first.writes if access.buffer is buffer}
        places |= {
            access.flat.substitute(pairs)
            for access in second.reads + second.writes
            if access.buffer is buffer
        }
        stores = [store for store in first.stores + second.stores if store.target.buffer is buffer]
        if len(places) > 1 or len(stores) > 1 or stores[0].combine:
            return None
    forwarded = {store.target.buffer: store.value for store in first.stores}

    def on_load(access: Access, mask: Expression | None) -> Expression:
        return forwarded.get(access.buffer) or load(access, mask)

    second = second.rewritten(pairs, on_load)
    return Nest(
        first.axes,
        first.stores + second.stores,
        first.reduced | second.reduced,
        None,
        first.origins + second.origins,
    )
