"""Writes updated inputs in place, where nothing that comes later needs their old contents."""

from __future__ import annotations

from mycena.loops.nest import HostCall, Nest, buffers_of, copy_nest
from mycena.loops.scalar import Buffer
from mycena.passes.lower import Lowered


def update_in_place(lowered: Lowered) -> Lowered:
    """The same program with no pending updates: each is made directly, or by a copy at the end."""
    last_reader: dict[Buffer, int] = {}
    first_writer: dict[Buffer, int] = {}
    for position, step in enumerate(lowered.steps):
        read, written = buffers_of(step)
        last_reader.update(dict.fromkeys(read, position))
        for buffer in written:
            first_writer.setdefault(buffer, position)

    renamed: dict[Buffer, Buffer] = {}
    copies: list[Nest | HostCall] = []
    for old, new in lowered.updates.items():
        read_at, written_at = last_reader.get(old, -1), first_writer[new]
        free = read_at < written_at or (
            read_at == written_at and _reads_only_what_it_replaces(lowered.steps[read_at], old)
        )
        if free and old.is_dense:
            renamed[new] = old
        else:
            copies.append(copy_nest(new, old))

    def rename(step: Nest | HostCall) -> Nest | HostCall:
        touched = isinstance(step, Nest) and any(
            access.buffer in renamed for access in step.reads + step.writes
        )
        return step.rewritten({}, renamed=renamed) if isinstance(step, Nest) and touched else step

    return Lowered(lowered.inputs, [*map(rename, lowered.steps), *copies], lowered.outputs)


def _reads_only_what_it_replaces(step: Nest | HostCall, old: Buffer) -> bool:
    if isinstance(step, HostCall) or step.reduced or step.checks:
        return False
    return all(access.flat == step.writes[0].flat for access in step.reads if access.buffer is old)
