"""Tensors on a GPU: where they go, when calls wait, graphs, memory and errors."""

import copy
import os
import pickle
import threading

import numpy as np
import pytest
from gpu.suite import emulated, selected
from ops.harness import integers, normal

import mycena as ms
from mycena import nn, ops
from mycena.runtime import placement
from mycena.runtime.placement import DeviceError

X = normal(6, 40).astype(np.float32)


def equal(tensor, array):
    np.testing.assert_array_equal(tensor.asnumpy(), array)


# Placement


def test_new_tensors_go_to_the_selected_device(gpu, mode):
    made = ms.Tensor(X), ops.ones(3), ms.Parameter(X), nn.Dense(2, 2).weight, mode(lambda: ops.zeros(2))()
    assert {tensor.device for tensor in (*made, pickle.loads(pickle.dumps(made[0])))} == {"GPU:0"}
    assert ms.get_current_device() == ("GPU", 0) and ms.device_context.gpu.is_available()
    equal(copy.deepcopy(made[2]), X)


def test_programs_follow_a_change_of_device(gpu, mode):
    function, x = mode(lambda x: x + 1), ms.from_numpy(X)
    for target, name in (("GPU", "GPU:0"), ("CPU", "CPU"), ("GPU", "GPU:0")):
        ms.set_device(target)
        assert function(x).device == name


def test_varying_shapes_do_not_confuse_devices(gpu):
    ms.set_device("CPU")
    function = ms.jit(lambda x: x.sum(0) * 2, fullgraph=True)
    for rows in (3, 4, 5):
        for x in (ms.Tensor(X[:rows]), ms.Tensor(X[:rows], device="GPU")):
            assert function(x).device == x.device
            np.testing.assert_allclose(function(x).asnumpy(), X[:rows].sum(0) * 2, atol=1e-5)


def test_host_arrays_follow_their_neighbours(gpu, mode):
    ms.set_device("CPU")
    result = mode(lambda x, y: x * y + X)(ms.Tensor(X).move_to("GPU"), ms.from_numpy(X[::-1]))
    assert result.device == "GPU:0"
    equal(result, X * X[::-1] + X)


def test_a_host_tensor_is_written_back(gpu, mode):
    array = X.copy()
    mode(lambda target, x: target.add_(x))(ms.from_numpy(array[::-2, 1:]), ms.Tensor(X[:3, 1:]))
    wanted = X.copy()
    wanted[::-2, 1:] += X[:3, 1:]
    np.testing.assert_array_equal(array, wanted)


@pytest.mark.parametrize("other", ["CPU", "GPU:1"])
def test_mixed_devices_name_both_tensors(gpu, monkeypatch, mode, other):
    monkeypatch.setitem(placement.opened, 1, emulated(1))
    x, y = ms.Tensor(X), ms.Tensor(X[0]).move_to(other)
    with pytest.raises(ValueError, match=rf"(?=.*Float32\[6, 40\] on GPU:0)(?=.*Float32\[40\] on {other})"):
        mode(lambda x, y: x + y)(x, y)
    assert (y * 2)[1:].device == other
    equal(x + y.to("GPU:0"), X + X[0])


def test_gradients_cross_devices(gpu):
    gradient = ms.grad(lambda x: ((x * x).move_to("GPU") * 3).sum())(ms.Tensor(X, device="CPU"))
    assert gradient.device == "CPU"
    np.testing.assert_allclose(gradient.asnumpy(), 6 * X, rtol=1e-6)


def test_a_cell_moves(gpu, mode):
    ms.set_device("CPU")
    layer = nn.Dense(40, 3)
    function = mode(lambda x: layer(x))
    before = function(ms.Tensor(X))
    layer.to("GPU")
    after = function(ms.Tensor(X))
    assert (before.device, after.device) == ("CPU", "GPU:0")
    np.testing.assert_allclose(after.asnumpy(), before.asnumpy(), atol=1e-5)


def test_views_write_through_even_when_misaligned_or_overlapping(gpu, mode):
    def function(x, shifted):
        x[::2, ::-3] = x[1::2, :14]
        shifted *= 2
        return shifted

    wanted, x, flat = X.copy(), ms.Tensor(X), ms.Tensor(np.arange(1025, dtype=np.float32))
    equal(mode(function)(x, flat[1:]), function(wanted, np.arange(1, 1025)))
    equal(x, wanted)
    mode(lambda part: part.mul_(2))(flat[1:])
    flat[:-1] = flat[1:]
    equal(flat, [*range(2, 2050, 2), 2048])


def test_dlpack_shares_memory_both_ways(gpu):
    x = ms.Tensor(X) * 2
    shared = ms.from_dlpack(x[1:, ::2])
    assert (shared.device, shared.data_ptr(), x.__dlpack_device__()) == ("GPU:0", x[1:].data_ptr(), (2, 0))
    x.add_(1)
    del x
    ms.Tensor(X * 0)  # It would take the memory of x, had that been freed.
    equal(shared, X[1:, ::2] * 2 + 1)


def test_dlpack_on_the_host():
    array = X.copy()
    for tensor in (ms.from_dlpack(array), ms.utils.dlpack.from_dlpack(ms.to_dlpack(ms.from_numpy(array)))):
        assert tensor.data_ptr() == array.ctypes.data
    with pytest.raises(TypeError, match="capsule"):
        ms.from_dlpack([1])


# Waiting and graphs


def test_calls_wait_only_when_asked(emulator, monkeypatch):
    monkeypatch.setattr(placement.selection, "blocking", False)
    y = ops.tanh(ms.Tensor(X) * 2) @ ms.Tensor(X).T
    placement.selection.flush()
    assert emulator.queue and not emulator.counts["wait"]
    y[0, 0].item()
    assert not emulator.queue
    for ask in (lambda: ms.set_context(pynative_synchronize=True), ms.runtime.launch_blocking):
        ask()
        emulator.counts.clear()
        y = y + 1
        assert emulator.counts["launch"] == 1 and not emulator.queue
        ms.set_context(pynative_synchronize=False)
        y = y + 1
        placement.selection.flush()
        assert emulator.queue


def training(target, steps):
    """Losses with a fresh batch at every step, all kept alive so that none is where another was."""
    ms.set_device(target)
    ms.set_seed(1)
    network = nn.SequentialCell(nn.Dense(40, 32), nn.ReLU(), nn.Dense(32, 16), nn.Tanh(), nn.Dense(16, 4))
    optimizer = nn.Adam(network.trainable_params(), 1e-2)
    differentiate = ms.value_and_grad(
        lambda x, y: ops.cross_entropy(network(x), y), None, optimizer.parameters
    )

    @ms.jit(fullgraph=True)
    def step(x, y):
        loss, gradients = differentiate(x, y)
        optimizer(gradients)
        return loss

    batches = [(ms.Tensor(X * (1 + at / 8)), ms.Tensor(integers(0, 4, 6, seed=at))) for at in range(steps)]
    return [step(*batch) for batch in batches], step, network


def test_training_agrees_with_the_cpu(gpu):
    on_cpu, on_gpu = ([loss.item() for loss in training(target, 12)[0]] for target in ("CPU", "GPU"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-4)


def test_a_step_is_replayed_as_graphs_and_a_bad_label_changes_nothing(emulator):
    losses, step, network = training("GPU", 6)
    x, y = ms.Tensor(X), ms.Tensor(integers(0, 4, 6))
    emulator.counts.clear()
    losses.append(step(x, y))
    assert emulator.counts["replay"] and not emulator.counts["capture"] + emulator.counts["multiply"]
    assert emulator.counts["wait"] == 1
    before = [weight.asnumpy() for weight in network.get_parameters()]
    with pytest.raises(IndexError, match="index 4 is out of range"):
        step(x, ms.Tensor([0, 1, 4, 0, 0, 0], ms.int32))
    for weight, array in zip(network.get_parameters(), before):
        equal(weight, array)
    assert np.isfinite(step(x, y).item())


def test_threads_share_a_compiled_function(gpu):
    function, results = ms.jit(lambda x: ops.softmax(ops.tanh(x @ x.T) @ x), fullgraph=True), {}
    wanted = [function(ms.Tensor(X * at)).asnumpy() for at in range(4)]

    def work(at):
        results[at] = [function(ms.Tensor(X * at)).asnumpy() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(at,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(np.array_equal(each, wanted[at]) for at in range(4) for each in results[at])


# Memory and errors


def test_running_out_of_memory_leaves_the_process_usable():
    with selected(emulated(memory_bytes=4 << 20)):
        kept = ops.ones(1 << 19)
        with pytest.raises(MemoryError, match="on the GPU"):
            (kept * kept[:2, None]).asnumpy()
        assert ms.runtime.memory_allocated() < 3 << 20
        del kept
        # It fits only once the pool has given back the block of another size.
        assert ops.ones(3 << 18).sum().item() == 3 << 18
        ms.runtime.empty_cache()
        assert (
            ms.runtime.memory_reserved() == ms.runtime.memory_allocated() < ms.runtime.max_memory_allocated()
        )


def test_asking_for_too_much_raises(gpu):
    with pytest.raises(MemoryError):
        (ops.ones(1 << 20) * ops.ones((1 << 20, 1))).data_ptr()
    assert (ms.Tensor(2.0) + 1).item() == 3


def test_a_loop_takes_no_more_memory(emulator):
    x = ms.Tensor(X)
    for count in range(30):
        x = ops.tanh(x + 1)
        placement.selection.flush()
        if count == 3:
            emulator.counts.clear()
    assert not emulator.counts["allocate"] + emulator.counts["upload"]


@pytest.mark.parametrize("target", [("Ascend",), ("GPU", 99)])
def test_a_missing_device_says_how_to_use_the_cpu(target):
    before = ms.get_current_device()
    with pytest.raises(DeviceError, match=r"(Ascend|NVIDIA).*mycena run --device cpu"):
        ms.set_device(*target)
    assert ms.get_current_device() == before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_computes_on_the_cpu(gpu):
    x = ms.Tensor(X) * 2
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(DeviceError, match="forked"):
                (x + 1).asnumpy()
            y = ms.Tensor(X) + 1
            status = int(y.device != "CPU" or not np.array_equal(y.asnumpy(), X + 1))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
