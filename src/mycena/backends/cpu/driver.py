"""The driver and the thread pool, as generated code that needs only libc.

The driver walks a table of 64-bit words, so a program costs no compilation beyond its routines:

    header    pool, phase count, most arguments of a call, whether to release the GIL
    phase     first task, task count, whether to share among threads, whether to test the status
    task      first call, call count, the tile's coordinates
    call      routine's address, first argument, argument count
    argument  base, offset, a step for each coordinate, a step for each thread, limit

"First" is a word offset into the table. A base selects zero, the arena, or one of the operands.

Each thread starts on its own share of a phase's tasks, so that successive phases find their data in the
same core's cache, and then takes from the others' shares. A phase ends when its tasks are done, not when
every thread has reported: nobody waits for a worker that is asleep or descheduled and has claimed nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from mycena.backends.cpu.target import Target
from mycena.backends.llvm import Function, Module, Pointer, Value, intrinsic, select
from mycena.ir.dtypes import bool_, int32, int64
from mycena.loops.routine import GRID_RANK

HEADER_WORDS, PHASE_WORDS, TASK_WORDS, CALL_WORDS, ARGUMENT_WORDS = 4, 4, 2 + GRID_RANK, 3, 4 + GRID_RANK
ZERO_BASE, ARENA_BASE, FIRST_OPERAND_BASE = range(3)
_LINE = 16
"""Words that keep two counters out of each other's cache line and its prefetched neighbour."""
_SPINS = 1 << 14
"""How long a thread waits before it sleeps or yields: a few hundred microseconds."""


class Pool(IntEnum):
    """The words of the pool's state, which starts as zeros but for THREADS."""

    THREADS = 0
    STARTED = 1
    BUSY = 2
    JOINED = 3
    EPOCH = 1 * _LINE
    SLEEPERS = EPOCH + 1
    TABLE = EPOCH + 2
    BASES = EPOCH + 3
    TASKS = EPOCH + 4
    DONE = 2 * _LINE
    MUTEX = 3 * _LINE
    CONDITION = 4 * _LINE
    SHARES = 5 * _LINE
    """For each thread, one line apart: the end of its share in the high half, and the next task in the low."""


def pool_words(threads: int) -> int:
    return Pool.SHARES + threads * _LINE


def _atomic_load(place: Pointer) -> Value:
    return place.function.effect(f"load atomic i64, {place} seq_cst, align 8", int64)


def _atomic_store(place: Pointer, value: Value | int) -> None:
    place.function.write(f"store atomic {place.function.index(value)}, {place} release, align 8")


def _atomic(operation: str, place: Pointer, value: Value | int) -> Value:
    """Applies `operation` and gives the word's previous value."""
    return place.function.effect(
        f"atomicrmw {operation} {place}, {place.function.index(value)} seq_cst", int64
    )


def _words(address: Value) -> Pointer:
    return address.function.pointer(address, int64)


def _words_on_stack(count: Value) -> Pointer:
    return Pointer(count.function, count.function.effect(f"alloca i64, {count}, align 64", int64).text, int64)


def _fields(record: Pointer, count: int) -> list[Value]:
    return [record.at(position).load() for position in range(count)]


def _while(function: Function, step: Callable[[], Value]) -> None:
    """Run `step` until the condition that it returns is false."""
    function.repeat(lambda _: (step(), []))


def _spin_while(function: Function, target: Target, waiting: Callable[[], Value]) -> Value:
    """Wait a little, and give whether the wait is still not over."""

    def spin(state: list[Value]) -> tuple[Value, list[Value]]:
        still = waiting()
        function.when(still, lambda: function.write(f'call void asm sideeffect "{target.spin_hint}", ""()'))
        return still & (state[0] < _SPINS), [state[0] + 1, still]

    return function.repeat(spin, [function.index(0), function.constant(True, bool_)])[1]


def _define_run_task(module: Module) -> None:
    function = Function(module, "run_task", 4, exported=False)
    table, bases, task = map(_words, function.parameters[:3])
    first_call, call_count, *coordinates = _fields(task, TASK_WORDS)
    coordinates.append(function.parameters[3])
    arguments = _words_on_stack(table.at(2).load())

    def call(number: Value) -> None:
        routine, first_argument, count = _fields(table.at(first_call + number * CALL_WORDS), CALL_WORDS)

        def evaluate(position: Value) -> None:
            base, value, *steps, limit = _fields(
                table.at(first_argument + position * ARGUMENT_WORDS), ARGUMENT_WORDS
            )
            for coordinate, step in zip(coordinates, steps, strict=True):
                value += coordinate * step
            arguments.at(position).store(intrinsic("smin", value + bases.at(base).load(), limit))

        function.each(0, count, 1, evaluate)
        function.write(f"call void {_words(routine).text}({arguments.address()})")

    function.each(0, call_count, 1, call)


def _define_work(module: Module) -> None:
    """Claim and run tasks until none is left. The job is read only after a claim, which keeps it valid."""
    function = Function(module, "work", 2, exported=False)
    pool, thread = _words(function.parameters[0]), function.parameters[1]
    threads = pool.at(Pool.THREADS).load()

    def has_task(share: Value) -> Value:
        return (share & 0xFFFFFFFF) < (share >> 32)

    def drain(turn: Value) -> None:
        share = pool.at(Pool.SHARES + (thread + turn).binary("urem", threads) * _LINE)

        def claim() -> list[Value]:
            claimed = _atomic("add", share, 1)

            def run() -> None:
                table, bases, tasks = _fields(pool.at(Pool.TABLE), 3)
                task = _words(tasks).at((claimed & 0xFFFFFFFF) * TASK_WORDS)
                function.perform("run_task", [table, bases, task.address(), thread])
                _atomic("add", pool.at(Pool.DONE), 1)

            function.when(has_task(claimed), run)
            return [has_task(claimed)]

        _while(
            function,
            lambda: function.branch(
                has_task(_atomic_load(share)), claim, lambda: [function.constant(False, bool_)]
            )[0],
        )

    function.each(0, threads, 1, drain)


def _define_worker(module: Module, target: Target) -> None:
    function = Function(module, "worker", 1, exported=False)
    pool = _words(function.parameters[0])
    thread = _atomic("add", pool.at(Pool.JOINED), 1) + 1
    mutex, epoch = pool.at(Pool.MUTEX), pool.at(Pool.EPOCH)

    def serve() -> Value:
        seen = _atomic_load(epoch)
        function.perform("work", [function.parameters[0], thread])

        def idle() -> Value:
            return _atomic_load(epoch).equals(seen)

        def sleep() -> None:
            function.perform("pthread_mutex_lock", [mutex])
            _atomic("add", pool.at(Pool.SLEEPERS), 1)
            function.when(
                idle(), lambda: function.perform("pthread_cond_wait", [pool.at(Pool.CONDITION), mutex])
            )
            _atomic("sub", pool.at(Pool.SLEEPERS), 1)
            function.perform("pthread_mutex_unlock", [mutex])

        function.when(_spin_while(function, target, idle), sleep)
        return function.constant(True, bool_)

    _while(function, serve)


def _define_share(module: Module, target: Target) -> None:
    """Run one phase's tasks on all threads."""
    function = Function(module, "share", 5, exported=False)
    address, table, bases, tasks, count = function.parameters
    pool, null = _words(address), function.index(0)
    threads, mutex, condition = pool.at(Pool.THREADS).load(), pool.at(Pool.MUTEX), pool.at(Pool.CONDITION)

    def start() -> None:
        function.perform("pthread_mutex_init", [mutex, null])
        function.perform("pthread_cond_init", [condition, null])
        handle, entry = function.stack(int64, 1), Pointer(function, "@worker", int64)
        # If a thread cannot be created, the others take its share.
        function.each(
            1, threads, 1, lambda _: function.perform("pthread_create", [handle, null, entry, address])
        )
        pool.at(Pool.STARTED).store(function.index(1))

    def assign(thread: Value) -> None:
        first, end = ((count * at + threads - 1).binary("udiv", threads) for at in (thread, thread + 1))
        _atomic_store(pool.at(Pool.SHARES + thread * _LINE), (end << 32) | first)

    def wake() -> None:
        function.perform("pthread_mutex_lock", [mutex])
        function.perform("pthread_cond_broadcast", [condition])
        function.perform("pthread_mutex_unlock", [mutex])

    def wait() -> Value:
        unfinished = _spin_while(function, target, lambda: _atomic_load(pool.at(Pool.DONE)) < count)
        function.when(unfinished, lambda: function.call("sched_yield", [], int32))
        return unfinished

    function.when(pool.at(Pool.STARTED).load().equals(0), start, rare=True)
    for field, value in ((Pool.TABLE, table), (Pool.BASES, bases), (Pool.TASKS, tasks), (Pool.DONE, null)):
        pool.at(field).store(value)
    function.each(0, threads, 1, assign)
    _atomic("add", pool.at(Pool.EPOCH), 1)
    function.when(_atomic_load(pool.at(Pool.SLEEPERS)) > 0, wake)
    function.perform("work", [address, null])
    _while(function, wait)


def _define_run(module: Module) -> None:
    """`run(table, bases)` gives zero, or the number of the check that failed."""
    function = Function(module, "run", 2)
    table, bases = map(_words, function.parameters)
    pool, phases = _fields(table, 2)
    status, busy = _words(bases.at(ARENA_BASE).load()), _words(pool).at(Pool.BUSY)

    def phase(state: list[Value]) -> tuple[Value, list[Value]]:
        first, count, parallel, checked = _fields(
            table.at(HEADER_WORDS + state[0] * PHASE_WORDS), PHASE_WORDS
        )
        tasks = table.at(first)
        function.when(checked.differs(0), lambda: status.store(function.index(0)))

        def together() -> None:
            function.perform("share", [pool, *function.parameters, tasks.address(), count])
            _atomic_store(busy, 0)

        def alone() -> None:
            function.each(
                0,
                count,
                1,
                lambda task: function.perform(
                    "run_task",
                    [*function.parameters, tasks.at(task * TASK_WORDS).address(), function.index(0)],
                ),
            )

        # While another caller has the pool, this one works alone.
        [taken] = function.branch(
            parallel.differs(0), lambda: [_atomic("xchg", busy, 1)], lambda: [function.index(1)]
        )
        function.branch(taken.equals(0), together, alone)
        [failure] = function.branch(checked.differs(0), lambda: [status.load()], lambda: [function.index(0)])
        return failure.equals(0) & (state[0] + 1 < phases), [state[0] + 1, failure]

    function.result = function.repeat(phase, [function.index(0)] * 2)[1]


def _define_python_entry(module: Module) -> None:
    """A `METH_FASTCALL` builtin bound to a table: `entry(arena, *operands)` gives what `run` does.

    All are NumPy arrays, but that an operand may be a Python float. Both keep what is needed, an address
    or the number itself, in the word after the object's header.
    """
    function = Function(module, "python_entry", 3)
    bound, operands, count = function.parameters
    header = object.__basicsize__ // 8
    table = _words(bound).at(header).load()
    bases = _words_on_stack(count + 1)
    bases.at(ZERO_BASE).store(function.index(0))
    module.declarations["PyFloat_Type"] = "@PyFloat_Type = external global i64"
    float_type = Pointer(function, "@PyFloat_Type", int64).address()

    def unwrap(position: Value) -> None:
        payload = _words(_words(operands).at(position).load()).at(header)
        is_float = payload.at(-1).load().equals(float_type)
        bases.at(position + ARENA_BASE).store(select(is_float, payload.address(), payload.load()))

    def run() -> list[Value]:
        return [function.call("run", [table, bases.address()], int64)]

    def run_without_gil() -> list[Value]:
        state = function.call("PyEval_SaveThread", [], int64)
        result = run()
        function.perform("PyEval_RestoreThread", [state])
        return result

    function.each(0, count, 1, unwrap)
    [failure] = function.branch(_words(table).at(3).load().differs(0), run_without_gil, run)
    function.result = function.call("PyLong_FromLongLong", [failure], int64)


def driver_module(target: Target) -> str:
    module = Module(target.features)
    _define_run_task(module)
    _define_work(module)
    _define_worker(module, target)
    _define_share(module, target)
    _define_run(module)
    _define_python_entry(module)
    return str(module)
