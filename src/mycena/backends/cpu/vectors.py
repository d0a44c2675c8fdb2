"""Moving vectors to and from memory whose elements are not consecutive."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mycena.backends.cpu.schedule import WIDEST_SHUFFLE
from mycena.backends.llvm import Function, Module, Pointer, Value, select
from mycena.ir.dtypes import DType, bool_, int32, int64, integer


def first_lanes(count: Value, lanes: int) -> Value | None:
    """A mask of the first `count` lanes, or None if that is known to be all of them."""
    if count.number is not None and count.number >= lanes:
        return None
    if count.number == 1:
        return count.function.first_lane_only(lanes)
    return count.function.lane_numbers(lanes) < select(count < lanes, count, lanes).convert(int32)


def conjunction(first: Value | None, second: Value | None) -> Value | None:
    return second if first is None else first if second is None else first & second


def load_strided(start: Pointer, stride: Value, lanes: int, mask: Value | None) -> Value:
    step, function = stride.number, start.function
    if step == 1:
        return start.load(lanes, mask)
    if step == -1:
        backwards = range(lanes - 1, -1, -1)
        return (
            start.at(1 - lanes)
            .load(lanes, None if mask is None else mask.spread(lanes).shuffle(backwards))
            .shuffle(backwards)
        )
    if step is None or not 1 < step <= WIDEST_SHUFFLE:
        return start.gather(function.lane_numbers(lanes, int64) * stride, mask)
    # Load the whole span, but for what lies beyond the last element and may be beyond the buffer.
    step = int(step)
    wanted = function.constant(True, bool_, lanes) if mask is None else mask.spread(lanes)
    spread = [position // step if position % step == 0 else lanes for position in range(lanes * step)]
    span = start.load(lanes * step, wanted.shuffle(spread, function.constant(False, bool_, lanes)))
    return span.shuffle(range(0, lanes * step, step))


def store_interleaved(start: Pointer, parts: Sequence[Value], mask: Value | None) -> None:
    """`start[lane * len(parts) + part] = parts[part][lane]`, for up to four parts."""
    lanes, count = parts[0].lanes, len(parts)
    first, second, third, fourth = (*parts, *parts)[:4]
    front, back = first.shuffle(range(2 * lanes), second), third.shuffle(range(2 * lanes), fourth)
    woven = front.shuffle([part * lanes + lane for lane in range(lanes) for part in range(count)], back)
    start.store(woven, None if mask is None else mask.shuffle([at // count for at in range(lanes * count)]))


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """The combination of all lanes, by halves."""
    while vector.lanes > 2:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return combine(vector.lane(0), vector.lane(1)) if vector.lanes == 2 else vector


def transpose_block(
    source: Pointer,
    stride: Value,
    rows: Value | None,
    columns: Value,
    target: Pointer,
    pitch: int,
    lanes: int,
) -> None:
    """`target[column * pitch + row] = source[row * stride + column]` for a square of `lanes`.

    Only the first `columns` of the rows in the mask `rows` are read. The rest of the square is zero.
    """
    function = source.function
    name = f"transpose_{source.dtype.bits}_{lanes}_{pitch}"
    if name not in function.module.functions:
        _define_transpose(function.module, name, source.dtype, pitch, lanes)
    bits = function.index(-1)
    if rows is not None:
        packed = function.pure(f"bitcast {rows.spread(lanes)} to i{lanes}", int64)
        bits = function.pure(f"zext i{lanes} {packed.text} to i64", int64)
    function.perform(name, [source.address(), stride, bits, columns, target.address()])


def _define_transpose(module: Module, name: str, dtype: DType, pitch: int, lanes: int) -> None:
    function = Function(module, name, 5, exported=False)
    source, stride, row_bits, columns, target = function.parameters
    dtype = integer(dtype.bits, signed=False)
    starts = [function.pointer(source, dtype).at(stride * row) for row in range(lanes)]

    def load_all() -> list[Value]:
        for start in starts:  # There are more rows in flight than the hardware prefetcher follows.
            start.at(192 // dtype.itemsize).prefetch()
        return [start.load(lanes) for start in starts]

    def load_some() -> list[Value]:
        wanted = first_lanes(columns, lanes)
        return [
            start.load(lanes, conjunction(wanted, (row_bits & 1 << row).differs(0)))
            for row, start in enumerate(starts)
        ]

    complete = (~row_bits & (1 << lanes) - 1).equals(0) & (columns >= lanes)
    vectors = function.branch(complete, load_all, load_some)
    # Each round swaps one bit of the row number with the same bit of the lane number.
    distance = 1
    while distance < lanes:
        low = [lanes + lane - distance if lane & distance else lane for lane in range(lanes)]
        high = [lanes + lane if lane & distance else lane + distance for lane in range(lanes)]
        for row in range(lanes):
            if not row & distance:
                first, second = vectors[row], vectors[row + distance]
                vectors[row], vectors[row + distance] = (
                    first.shuffle(low, second),
                    first.shuffle(high, second),
                )
        distance *= 2
    for column, vector in enumerate(vectors):
        function.pointer(target, dtype).at(column * pitch).store(vector)
