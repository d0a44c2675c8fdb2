"""Effects inside native control flow, and what goes wrong at capture and at run time."""

import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import mycena as ms
from mycena import ops
from mycena.capture.jit import EagerFallbackWarning
from mycena.common.errors import CaptureError

whole = ms.jit(fullgraph=True)


def test_assignments_draws_and_prints_keep_program_order(capsys):
    def run(decorate):
        ms.set_seed(1)
        total = ms.Parameter(ms.Tensor(0.0), "total")

        @decorate
        def function(limit):
            steps = 0
            while total < limit:
                before = total * 1
                ops.assign_add(total, ops.rand(()))
                if steps % 2:
                    print("odd", steps, before)
                steps += 1
            print("done", [total])
            return steps

        return (
            [function(ms.Tensor(limit)) for limit in (2.0, 1.0, 5.0)],
            float(total),
            capsys.readouterr().out,
        )

    eager = run(lambda function: function)
    assert run(whole) == eager
    assert eager[2].count("done") == 3


def test_a_gradient_does_not_print_again(capsys):
    def function(x):
        while x < 5:
            print("step")
            x = x * 2
        return x

    assert float(whole(ms.grad(function))(ms.Tensor(1.0))) == 8
    assert float(ms.grad(whole(function))(ms.Tensor(1.0))) == 8
    assert capsys.readouterr().out == "step\n" * 6


def test_the_branch_not_taken_neither_fails_nor_spoils_the_gradient():
    def function(x, table, position):
        if position < 2:
            x = x * table[position]
        return ops.sqrt(x) if x > 0 else x * 3

    gradient = whole(ms.grad(function))
    assert float(gradient(ms.Tensor(-1.0), ms.Tensor([1.0, 2.0]), ms.Tensor(7))) == 3


@pytest.mark.parametrize(
    ("other", "kind", "shown"),
    [
        (lambda x: x.astype(ms.int32), TypeError, r"Int32\[2\]"),
        (lambda x: x[:1], ValueError, r"Float32\[1\]"),
    ],
)
def test_branches_that_cannot_be_joined_show_both_types_and_lines(other, kind, shown):
    def function(x):
        if x.sum() > 0:
            y = x * 2
        else:
            x = x + 1
            y = other(x)
        return y

    with pytest.raises(kind, match=rf"(?s)'y'.*Float32\[2\].*y = x \* 2.*{shown}.*lambda x"):
        whole(function)(ms.Tensor([1.0, 2.0]))
    with pytest.warns(EagerFallbackWarning, match="Join Failed"):
        assert ms.jit(function)(ms.Tensor([1.0, 2.0])).tolist() == [2, 4]


def test_a_variable_that_is_not_read_again_need_not_be_joinable():
    @whole
    def function(x):
        if x.sum() > 0:
            part = x[:1]
            x = x + part
        else:
            part = x.astype(ms.int32)
            x = x * part
        part = 1
        return x + part

    assert function(ms.Tensor([1.0, 2.0])).tolist() == [3, 4]


def test_a_variable_that_was_never_assigned_raises():
    @whole
    def function(x):
        while x < 3:
            x = last = x + 1
        return last

    assert float(function(ms.Tensor(0.0))) == 3
    with pytest.raises(UnboundLocalError, match="last"):
        function(ms.Tensor(5.0))


def write_to_either(x, y):
    chosen = x if x.sum() > y.sum() else y
    chosen[0] = 0
    return x + y


def swap_rows(x, y):
    position = int(y[0])
    x[position], x[0] = x[0], x[position]
    return x * 1


def grow_list(x, y):
    found = []
    while x.sum() < 20:
        x = x * 2
        found.append(x)
    return sum(found)


def catch_from_one_path(x, y):
    try:
        if x.sum() > 100:
            raise KeyError
    except KeyError:
        return y
    return x


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (write_to_either, CaptureError),
        (swap_rows, CaptureError),
        (grow_list, TypeError),
        (catch_from_one_path, KeyError),
    ],
)
def test_what_a_graph_would_get_wrong_is_left_to_eager(function, kind):
    def arguments():
        return ms.Tensor([5.0, 6.0]), ms.Tensor([1.0, 2.0])

    with pytest.raises(kind):
        whole(function)(*arguments())
    with pytest.warns(EagerFallbackWarning):
        assert ms.jit(function)(*arguments()).tolist() == function(*arguments()).tolist()


def test_python_numbers_do_not_fail_silently():
    @whole
    def function(limit, divisor):
        power = 1
        for _ in range(limit):
            power *= 10
        return power / int(divisor)

    assert function(ms.Tensor(3), ms.Tensor(8)) == 125
    with pytest.raises(ZeroDivisionError, match="return power"):
        function(ms.Tensor(3), ms.Tensor(0))
    with pytest.raises(OverflowError):
        function(ms.Tensor(30), ms.Tensor(1))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_an_error_during_capture_shows_the_users_frames(fullgraph):
    def helper(x):
        if x.sum() > 0:
            return x + ms.Tensor([1.0, 2.0, 3.0])
        return x

    with pytest.raises(ValueError, match=r"For 'add', the shapes \(2,\) and \(3,\)") as caught:
        ms.jit(lambda x: helper(x) * 2, fullgraph=fullgraph)(ms.Tensor([1.0, 2.0]))
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames if frame.filename == __file__][-2:] == ["<lambda>", "helper"]
    assert sum(frame.filename != __file__ for frame in frames) <= (4 if fullgraph else 9)


def test_a_temporary_view_in_one_arm_of_a_loop_is_not_joined():
    def function(x):
        x, total = x * 1, x.sum()
        for _ in range(3):
            if x.sum() > 4:
                view = x[::-1]
                total = total + view[0]
            else:
                x.add_(1)
        return x, total

    x = ms.Tensor([0.0, 1.0])
    assert [each.tolist() for each in whole(function)(x)] == [[2, 3], 4]


def writes_under_its_argument(x, count):
    base = x * 1

    def descend(view, count):
        if count <= 0:
            return view * 1
        base.add_(1)
        return descend(view, count - 1)

    return descend(base[::-1], count)


def returns_what_is_then_written(x, count):
    base = x * 1

    def descend(count):
        return base if count <= 0 else descend(count - 1)

    result = descend(count) if count > 1 else x * 1
    base.add_(3)
    return result[::-1] * 1


@pytest.mark.parametrize("function", [writes_under_its_argument, returns_what_is_then_written])
def test_recursion_does_not_lose_a_write_to_shared_memory(function):
    with pytest.warns(EagerFallbackWarning):
        assert ms.jit(function)(ms.Tensor([0.0, 1.0]), ms.Tensor(3)).tolist() == [4, 3]


def test_an_error_in_a_loop_names_its_line_and_changes_nothing():
    total = ms.Parameter(ms.Tensor(0.0))

    @whole
    def function(table, count):
        for position in range(count):
            ops.assign_add(total, table[position])

    with pytest.raises(IndexError, match=r"(?s)index 3 is out of range.*table\[position\]"):
        function(ms.Tensor([1.0, 2.0, 3.0]), ms.Tensor(5))
    function(ms.Tensor([1.0, 2.0, 3.0]), ms.Tensor(2))
    assert float(total) == 3


def count_down(n):
    return n * 0 if n == 0 else count_down(n - 1) + 1


def test_runaway_recursion_raises_and_deep_recursion_works():
    compiled = whole(count_down)
    with pytest.raises(RecursionError, match="count_down"):
        compiled(ms.Tensor(-1))
    assert int(compiled(ms.Tensor(5000))) == 5000


def test_ctrl_c_stops_a_native_loop():
    @whole
    def spin(x):
        while x > 0:
            x = x + 0
        return x

    spin(ms.Tensor(0.0))
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(ms.Tensor(1.0))
    assert float(spin(ms.Tensor(-1.0))) == -1


def test_threads_compile_and_call_one_function_at_once():
    compiled = whole(count_down)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: int(compiled(ms.Tensor(n))), range(200))) == list(range(200))
