import copy

import numpy as np
import pytest
from autodiff.checks import assert_close, sample

import mycena as ms
from mycena import nn, ops

x, y = sample(3), sample(3, seed=1)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["eager", "compiled", "compiled inside"])
def grad(request):
    """`ms.grad`, with nothing compiled, with the gradient compiled, or with only the function."""
    if request.param == "compiled":
        return lambda *arguments: ms.jit(ms.grad(*arguments), fullgraph=True)
    if request.param == "eager":
        return ms.grad
    return lambda function, *rest: ms.grad(ms.jit(function, fullgraph=True), *rest)


class Scaled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = ms.Parameter(y)

    def construct(self, x, shift=0):
        return x * self.w + shift


class Exponential(nn.Cell):
    """Its gradient is `factor` times the true one."""

    factor = 2

    def construct(self, x):
        return ops.exp(x)

    def bprop(self, x, out, dout):
        return (dout * out * self.factor,)


def test_bprop(grad):
    net = Exponential()
    gradient = grad(lambda x: net(x * 3) * y)
    assert_close(gradient(x), 6 * ops.exp(x * 3) * y)
    net.factor = 5
    assert_close(gradient(x), 15 * ops.exp(x * 3) * y)


def test_bprop_with_several_outputs_numbers_and_weights(grad):
    class Pair(Scaled):
        def __init__(self):
            super().__init__()
            self.internal_params = [self.w]

        def construct(self, x, shift):
            return x * self.w, x + shift

        def bprop(self, x, shift, out, dout):
            return (dout[0] * shift + dout[1], None), {self.w: out[1]}

    net = Pair()
    assert_close(grad(lambda x: net(x, shift=4)[0], 0, net.w)(x), (np.full(3, 4.0), x + 4))


def test_bprop_in_a_branch_and_a_loop(grad):
    net = Exponential()

    def function(x):
        if x.sum() > 0:
            while x.sum() < 20:
                x = net(x)
        return x

    start = ms.Tensor([1.0, 1.25], ms.float64)
    assert_close(grad(function)(start), 4 * ops.exp(start) * ops.exp(ops.exp(start)))


def test_bprop_nests(mode):
    net, expected = Exponential(), 2 * ops.exp(x)
    assert_close(mode(ms.grad(ms.grad(net)))(x), 2 * expected)
    assert_close(mode(ms.grad(ms.vmap(net)))(x), expected)
    assert_close(mode(ms.vmap(ms.grad(net)))(x), expected)
    assert_close(mode(ms.jacfwd(net))(x), np.diag(expected.asnumpy()))


def test_bprop_inside_a_compiled_call():
    compiled = ms.jit(Exponential(), fullgraph=True)
    assert_close(ms.jacrev(compiled)(x), np.diag(2 * ops.exp(x).asnumpy()))
    with pytest.raises(NotImplementedError, match="only once"):
        ms.grad(ms.grad(compiled))(x)


@pytest.mark.parametrize(("returned", "text"), [((x, x), "each of 1"), (sample(2), "shape")])
def test_a_wrong_bprop(returned, text):
    net = Exponential()
    net.bprop = lambda x, out, dout: returned
    with pytest.raises(ValueError, match=text):
        ms.grad(net)(x)


def test_forward_hooks(mode):
    net, seen = Scaled(), []
    call = mode(lambda x: net(x, shift=1))
    assert_close(call(x), x * y + 1)
    with (
        net.register_forward_pre_hook(lambda cell, inputs: inputs[0] * 2),
        net.register_forward_pre_hook(lambda cell, a, k: ((a[0] + 1,), {}), prepend=True, with_kwargs=True),
        net.register_forward_hook(lambda cell, inputs, output: -output),
        net.register_forward_hook(lambda cell, inputs, output: seen.append(output)),
    ):
        assert_close([call(x), call(x)], seen)
    assert_close(seen[0], -(x + 1) * 2 * y)
    assert_close(call(x), x * y + 1)


def test_a_hook_may_ask_to_run_after_an_error():
    net, seen = Scaled(), []
    net.register_forward_hook(lambda *_: seen.append("plain"))
    net.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(ValueError, match="broadcast"):
        net(sample(2))
    assert seen == ["always"]


def test_a_copy_of_a_cell_has_hooks_of_its_own():
    net = Scaled()
    hook = net.register_forward_hook(lambda cell, inputs, output: -output)
    twin = copy.deepcopy(net)
    hook.remove()
    assert_close((net(x), twin(x)), (x * y, -x * y))


def test_backward_hooks(grad):
    net, seen = Scaled(), []
    net.register_backward_pre_hook(lambda cell, grad_output: (grad_output[0] * 2,))
    net.register_backward_hook(lambda cell, grad_input, grad_output: seen.append((grad_input, grad_output)))
    net.register_backward_hook(lambda cell, grad_input, grad_output: grad_input[0] * 5)
    assert_close(grad(net, 0, net.w)(x), (10 * y, 2 * x))
    assert_close(grad(net, None, net.w)(x), 2 * x)
    assert_close(seen, [((2 * y,), (np.full(3, 2.0),))] * 2)


def test_hooks_run_once_in_graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    net, seen = nn.SequentialCell(Scaled(), Exponential()), []
    for name, cell in ("outer", net), ("inner", net[0]):
        cell.register_forward_hook(lambda *_, name=name: seen.append(name))
        cell.register_backward_hook(lambda *_, name=name: seen.append(f"{name} back"))
    for _ in range(2):
        assert_close(ms.grad(net)(x), 2 * ops.exp(x * y) * y)
    assert seen == ["inner", "outer", "inner back", "outer back"] * 2


def test_a_hook_on_a_computed_tensor_sees_all_its_uses(grad):
    seen = []

    def function(x):
        h = x * 2
        earlier = h * 3
        h.register_hook(lambda gradient: gradient * 10)
        h.register_hook(lambda gradient: seen.append(gradient))
        return earlier + h

    gradient = grad(function)
    assert_close([gradient(x), gradient(x)], [np.full(3, 80.0)] * 2)
    assert_close(seen, [np.full(3, 40.0)] * 2)


def test_hooks_on_arguments_and_parameters(grad):
    net, argument = Scaled(), x.copy()
    gradient = grad(net, 0, net.w)
    assert_close(gradient(argument), (y, x))
    with argument.register_hook(lambda g: g * 2), net.w.register_hook(lambda g: g.clamp(0, 1)):
        assert_close(gradient(argument), (2 * y, x.clamp(0, 1)))
    assert_close(gradient(argument), (y, x))


def test_hook_operators(grad):
    seen = []
    watch, halve = ops.HookBackward(lambda g: seen.append(g)), ops.InsertGradientOf(lambda g: g / 2)
    assert_close(grad(lambda x: halve(watch(x)) * y)(x), y / 2)
    assert_close(seen, [(y / 2,)])


def test_an_eager_hook_may_read_values():
    assert_close(ms.grad(ops.InsertGradientOf(lambda g: ms.Tensor(g.asnumpy() + 1)))(x), np.full(3, 2.0))
