"""Runs a GPU kernel's own generated code on the host, with a fibre for each thread of a block.

A warp runs until all its lanes are at a barrier before the next warp starts, and blocks alternate the order
of both warps and lanes. So code that lacks a barrier reads stale memory here, as it sometimes would on a GPU.
Threads that disagree about a barrier or a shuffle, and misaligned vectors, are reported as faults.
"""

import ctypes
import functools
from enum import IntEnum

import numpy as np

from mycena.backends.cpu.target import host_target
from mycena.backends.cuda.threads import BLOCK, WARP, Threads, alignment
from mycena.backends.llvm import Features, Function, Module, select
from mycena.ir.dtypes import int32, int64, uint8, uint32
from mycena.runtime.engine import Engine

_STACK = 128 << 10
_JUMP_WORDS = 64
"""Room for a `jmp_buf` on any platform."""


class Why(IntEnum):
    """Why a fibre last stopped."""

    DONE = 1
    BARRIER = 2
    SHUFFLE = 3


class State(IntEnum):
    """Words that the scheduler and the fibres share."""

    KERNEL = 0
    WORDS = 1
    SHARED = 2
    BLOCK = 3
    THREAD = 4
    WHY = 5
    FAULT = 6
    TURN = 7
    """Shuffles alternate between two sets of slots, since a lane runs ahead of those that read its value."""
    SLOTS = 8
    JUMPS = SLOTS + 2 * WARP
    """One for each fibre, and then the scheduler's."""


FAULTS = {1: "threads disagree about a barrier or a shuffle", 2: "a vector is misaligned"}


class EmulatedThreads(Threads):
    def __init__(self, module, name, words):
        self.function = function = Function(module, name, 1)
        self._state = function.pointer(function.parameters[0], int64)
        self._words, self._shared = (self._state.at(at).load() for at in (State.WORDS, State.SHARED))
        self.thread, self.block = (
            self._state.at(at).load().convert(uint32) for at in (State.THREAD, State.BLOCK)
        )

    def word(self, position):
        return self.function.pointer(self._words, int64).at(position).load()

    def global_memory(self, address):
        return self.function.pointer(address, uint8)

    def shared_memory(self, offset):
        return self.function.pointer(self._shared, uint8).at(offset)

    def barrier(self):
        self.function.perform("fibre_stop", [self.function.index(int(Why.BARRIER))])

    def shuffle(self, value, lane):
        slots = self._state.at(State.SLOTS).at(self._state.at(State.TURN).load() * WARP)
        slots.at((self.thread & WARP - 1).convert(int64)).store(value.convert(int64))
        self.function.perform("fibre_stop", [self.function.index(int(Why.SHUFFLE))])
        return slots.at(lane.convert(int64)).load().convert(uint32)

    def _require_aligned(self, start, lanes):
        misaligned = (start.address() & alignment(start.dtype, lanes) - 1).differs(0)
        self.function.when(misaligned, lambda: self._state.at(State.FAULT).store(self.function.index(2)))

    def load(self, start, lanes):
        self._require_aligned(start, lanes)
        return start.load(lanes)

    def store(self, start, vector):
        self._require_aligned(start, vector.lanes)
        start.store(vector)


def _scheduler_module(state_address):
    module = Module(Features())
    module.declarations["_setjmp"] = "declare i32 @_setjmp(ptr) returns_twice"

    def begin(name, parameters):
        function = Function(module, name, parameters)
        return function, function.pointer(function.index(state_address), int64)

    def jump_of(state, fibre):
        return state.at(State.JUMPS).at(state.function.index(fibre) * _JUMP_WORDS)

    def leave(function, own, action):
        function.when(function.call("_setjmp", [own], int32).equals(0), action)

    def switch(function, own, other):
        leave(function, own, lambda: function.perform("_longjmp", [other, function.constant(1, int32)]))

    function, state = begin("fibre_stop", 1)
    state.at(State.WHY).store(function.parameters[0])
    switch(function, jump_of(state, state.at(State.THREAD).load()), jump_of(state, BLOCK))

    function, state = begin("fibre_resume", 1)
    state.at(State.THREAD).store(function.parameters[0])
    switch(function, jump_of(state, BLOCK), jump_of(state, function.parameters[0]))

    function, state = begin("fibre_start", 1)
    leave(function, jump_of(state, BLOCK), lambda: function.perform("setcontext", function.parameters))

    function, state = begin("fibre_main", 0)

    def serve(_):
        function.perform("fibre_stop", [function.index(int(Why.DONE))])
        function.write(
            f"call void {function.pointer(state.at(State.KERNEL).load(), uint8).text}({state.address()})"
        )
        return function.index(0).equals(0), []

    function.repeat(serve)

    function, state = begin("run_block", 0)
    flipped = (state.at(State.BLOCK).load() & 1).differs(0)
    why, fault = state.at(State.WHY), state.at(State.FAULT)

    def all_alike(count, run):
        """Run each of `count` things, which must all stop for one reason, and give that."""

        def one(number, carried):
            reason = run(select(flipped, count - 1 - number, number))
            function.when(
                number.differs(0) & reason.differs(carried[0]), lambda: fault.store(function.index(1))
            )
            return [reason]

        return function.loop(0, count, 1, one, [function.index(0)])[0]

    def run_warp(warp):
        def run_lane(lane):
            function.perform("fibre_resume", [warp * WARP + lane])
            return why.load()

        def one_round(_):
            state.at(State.TURN).store(state.at(State.TURN).load() ^ 1)
            reason = all_alike(WARP, run_lane)
            return reason.equals(int(Why.SHUFFLE)) & fault.load().differs(1), [reason]

        return function.repeat(one_round, [function.index(0)])[0]

    def until_barrier(_):
        return all_alike(BLOCK // WARP, run_warp).equals(int(Why.BARRIER)) & fault.load().differs(1), []

    function.repeat(until_barrier)
    return str(module)


class _Context(ctypes.Structure):
    """The start of Linux's `ucontext_t`, and room for the rest."""

    _fields_ = (
        ("flags", ctypes.c_ulong),
        ("link", ctypes.c_void_p),
        ("stack", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_size", ctypes.c_size_t),
        ("rest", ctypes.c_byte * 8192),
    )


class Fibres:
    def __init__(self):
        self.engine = Engine(host_target())
        self._state = np.zeros(State.JUMPS + (BLOCK + 1) * _JUMP_WORDS, np.int64)
        self._stacks = np.empty((BLOCK, _STACK), np.uint8)
        names = "fibre_stop", "fibre_start", "fibre_main", "run_block"
        self._library = self.engine.load(_scheduler_module(self._state.ctypes.data), names)
        self.imports = {"fibre_stop": self._library.addresses["fibre_stop"]}
        self._run_block = ctypes.PYFUNCTYPE(None)(self._library.addresses["run_block"])
        self._start_all()

    def _start_all(self):
        library, context, addresses = ctypes.CDLL(None), _Context(), self._library.addresses
        for thread, stack in enumerate(self._stacks):
            library.getcontext(ctypes.byref(context))
            context.stack, context.stack_size = stack.ctypes.data, _STACK
            library.makecontext(ctypes.byref(context), ctypes.c_void_p(addresses["fibre_main"]), 0)
            self._state[State.THREAD] = thread
            ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(addresses["fibre_start"])(ctypes.addressof(context))

    def run(self, kernel, block, words, shared):
        state = self._state
        state[: State.THREAD] = kernel, words, shared, block
        self._run_block()
        if fault := int(state[State.FAULT]):
            state[State.FAULT] = 0
            self._start_all()
            raise AssertionError(f"In block {block}, {FAULTS[fault]}.")


@functools.cache
def fibres():
    return Fibres()
