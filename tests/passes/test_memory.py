import itertools
import random

import numpy as np
from ir.graphs import graph_of

import mycena as ms
from mycena import ops
from mycena.backends.cpu import driver
from mycena.ir.dtypes import uint8
from mycena.loops.scalar import Buffer
from mycena.passes.memory import assign_offsets, plan_memory
from mycena.runtime.program import Program


def size_of(buffer):
    return buffer.bytes


def check_offsets(uses, offsets, total):
    """Buffers fit, are aligned, and are apart if their lifetimes meet. Gives how many pairs share space."""
    lifetimes = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lifetimes[buffer] = lifetimes.get(buffer, (step,))[0], step
            assert offsets[buffer] % 64 == 0
            assert 0 <= offsets[buffer] <= total - buffer.bytes
    sharing = 0
    for pair in itertools.combinations(lifetimes, 2):
        if max(offsets[one] for one in pair) < min(offsets[one] + one.bytes for one in pair):
            assert max(lifetimes[one][0] for one in pair) > min(lifetimes[one][1] for one in pair)
            sharing += 1
    return sharing


def test_live_buffers_never_overlap():
    draw, sharing = random.Random(0), 0
    for _ in range(200):
        uses = [[] for _ in range(draw.randint(1, 15))]
        for _ in range(draw.randint(1, 25)):
            buffer = Buffer(uint8, [draw.choice([0, 1, 64, 65, 4096, 8192, draw.randint(1, 20_000)])])
            for step in draw.choices(uses, k=draw.randint(1, 3)):
                step.append(buffer)
        sharing += check_offsets(uses, *assign_offsets(uses, size_of))
    assert sharing > 200


def test_a_chain_needs_room_for_two():
    buffers = [Buffer(uint8, [640]) for _ in range(10)]
    assert assign_offsets(list(itertools.pairwise(buffers)), size_of)[1] == 2 * 640


def test_neighbouring_gaps_join():
    first, second, third, keeper, large = (Buffer(uint8, [size]) for size in (640, 640, 640, 64, 1920))
    uses = [[first, second, third, keeper], [second], [large, keeper]]
    assert assign_offsets(uses, size_of)[1] == 1920 + 64


def test_a_gap_at_the_end_grows():
    assert assign_offsets([[Buffer(uint8, [640])], [Buffer(uint8, [1280])]], size_of)[1] == 1280


def alternating(depth):
    """Each layer needs all of the one before, so that nothing fuses across them."""

    def network(x):
        for _ in range(depth):
            x = ops.tanh(x @ x.T)
        return x

    return network


def test_a_real_plan_keeps_live_buffers_apart_and_reuses_the_rest():
    gradient = ms.grad(lambda x: ops.softmax(alternating(4)(x), -1).square().sum())
    plan = Program(graph_of(gradient, np.ones((300, 300), np.float32))).plan
    memory = plan_memory(plan, size_of, driver.STATE_BYTES, driver.FRAME_HEADER)

    def among(offsets, calls):
        return [
            argument.buffer for call in calls for argument in call.arguments if argument.buffer in offsets
        ]

    uses = [
        among(memory.shared, (call for launch in phase for call in launch.calls)) for phase in plan.phases
    ]
    assert check_offsets(uses, memory.shared, memory.shared_size)
    assert memory.local
    for launch in plan.launches:
        check_offsets(
            [among(launch.local, [call]) for call in launch.calls], memory.local, memory.scratch_size
        )


def test_the_arena_does_not_grow_with_depth():
    x = np.ones((300, 300), np.float32)
    short, long = (Program(graph_of(alternating(depth), x)).bind().arena_bytes for depth in (4, 12))
    assert x.nbytes <= long <= 1.3 * short
