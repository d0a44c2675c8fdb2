"""Recurrent layers and attention, against loops in NumPy."""

import numpy as np
import pytest
from nn.references import check, normal

import mycena as ms
from mycena import Tensor, nn, ops


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(kind, given, held, hidden, memory):
    if kind == "LSTM":
        admit, keep, candidate, show = np.split(given + held, 4, -1)
        memory = sigmoid(keep) * memory + sigmoid(admit) * np.tanh(candidate)
        return sigmoid(show) * np.tanh(memory), memory
    if kind == "GRU":
        reset, keep, _ = np.split(sigmoid(given + held), 3, -1)
        candidate = np.tanh(np.split(given, 3, -1)[2] + reset * np.split(held, 3, -1)[2])
        return keep * hidden + (1 - keep) * candidate, memory
    return np.tanh(given + held) if kind == "tanh" else np.maximum(given + held, 0), memory


def bidirectional(kind, x, first, lengths, *parameters):
    """The outputs and the last states, flattened. An LSTM starts with twice `first` as its memory."""
    count = len(first)
    hiddens, memories = first.copy(), 2 * first
    for start in range(0, count, 2):
        outputs = np.zeros((*x.shape[:2], 2, first.shape[2]))
        for at in (start, start + 1):
            by_input, by_hidden, input_bias, hidden_bias = parameters[at::count]
            for sample, length in enumerate(lengths):
                for time in range(length)[:: -1 if at % 2 else 1]:
                    given, held = (
                        by_input @ x[time, sample] + input_bias,
                        by_hidden @ hiddens[at, sample] + hidden_bias,
                    )
                    hiddens[at, sample], memories[at, sample] = step(
                        kind, given, held, hiddens[at, sample], memories[at, sample]
                    )
                    outputs[time, sample, at % 2] = hiddens[at, sample]
        x = outputs.reshape(*x.shape[:2], -1)
    return np.concatenate([part.ravel() for part in (x, hiddens, memories)[: 2 + (kind == "LSTM")]])


class Calling(nn.Cell):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def construct(self, *inputs):
        return self.function(self.layer, *inputs)


def flattened(layer, x, first, lengths):
    paired = isinstance(layer, nn.LSTM)
    output, last = layer(x, (first, 2 * first) if paired else first, lengths)
    return ops.concat([part.ravel() for part in (output, *(last if paired else [last]))])


def recurrent(kind, *arguments, **keywords):
    if kind in ("LSTM", "GRU"):
        return getattr(nn, kind)(*arguments, **keywords)
    return nn.RNN(*arguments, **keywords, nonlinearity=kind)


@pytest.mark.parametrize("kind, layers", [("LSTM", 2), ("GRU", 1), ("tanh", 1), ("relu", 1)])
def test_recurrent_layers(mode, kind, layers):
    cell = Calling(recurrent(kind, 6, 3, layers, bidirectional=True), flattened)
    inputs = normal(4, 3, 6), normal(2 * layers, 3, 3), np.array([4, 0, 2])
    check(mode, cell, lambda *arrays: bidirectional(kind, *arrays), *inputs)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_cell_is_one_step_of_its_layer(kind):
    layer, cell = recurrent(kind, 4, 3, batch_first=True), getattr(nn, kind + "Cell")(4, 3)
    for source, target in zip(layer.get_parameters(), cell.get_parameters(), strict=True):
        assert source.name == target.name + "_l0"
        target.set_data(source)
    x, zeros = Tensor(normal(2, 5, 4)), ops.zeros((2, 3))
    state = (zeros, zeros) if kind == "LSTM" else zeros
    for time in range(5):
        state = cell(x[:, time], state)
    np.testing.assert_allclose(layer(x)[0][:, -1], state[0] if kind == "LSTM" else state, atol=1e-6)


def test_lengths_may_vary_from_call_to_call(mode):
    layer = nn.GRU(6, 3, bidirectional=True)
    function, parameters = mode(lambda *inputs: flattened(layer, *inputs)), layer.get_parameters()
    weights = [parameter.asnumpy() for parameter in parameters]
    for steps, batch in ((4, 2), (5, 2), (3, 3), (7, 4)):
        inputs = normal(steps, batch, 6), normal(2, batch, 3), steps - np.arange(batch)
        np.testing.assert_allclose(
            function(*map(Tensor, inputs)), bidirectional("GRU", *inputs, *weights), atol=1e-5
        )


def test_second_gradients_pass_through_the_loop():
    layer, x = nn.GRU(2, 2, dtype=ms.float64), normal(3, 1, 2).astype(np.float64)
    first, direction = ms.grad(lambda x: layer(x)[0] ** 2), normal(3, 1, 2, seed=1).astype(np.float64)
    slope = (first(Tensor(x + 1e-6 * direction)) - first(Tensor(x - 1e-6 * direction))) / 2e-6
    np.testing.assert_allclose(ms.grad(lambda x: first(x) * Tensor(direction))(Tensor(x)), slope, atol=1e-7)


def test_what_lies_beyond_a_length_reaches_nothing():
    layer, x = nn.RNN(2, 2), normal(3, 2, 2)
    x[1:, 1] = np.nan
    gradients = ms.grad(lambda: layer(Tensor(x), None, Tensor([3, 1]))[0], None, layer.trainable_params())()
    assert all(np.isfinite(gradient.asnumpy()).all() for gradient in gradients)


def test_the_classes_agree_with_the_layer():
    layer, x, first = nn.LSTM(4, 3), Tensor(normal(5, 2, 4)), Tensor(normal(1, 2, 3))
    by_input, by_hidden, *biases = layer.get_parameters()
    bias, wanted = biases[0] + biases[1], layer(x, (first, first))[0]
    flat = ops.concat([by_input.ravel(), by_hidden.ravel(), bias]).reshape(-1, 1, 1)
    np.testing.assert_allclose(
        ops.LSTM(4, 3, 1, True, False, 0.0)(x, first, first, flat)[0], wanted, atol=1e-6
    )
    order = Tensor(np.arange(12).reshape(4, 3)[[0, 2, 1, 3]].ravel())
    weight = ops.concat([by_input, by_hidden], 1)[order].T
    output, _, memory, admit, candidate, keep, show, squashed = ops.DynamicRNN()(
        x, weight, bias[order], None, first, first
    )
    np.testing.assert_allclose(output, wanted, atol=1e-6)
    np.testing.assert_allclose(show * squashed, wanted, atol=1e-6)
    np.testing.assert_allclose(keep[1] * memory[0] + admit[1] * candidate[1], memory[1], atol=1e-6)

    layer = nn.GRU(4, 3)
    order = Tensor(np.arange(9).reshape(3, 3)[[1, 0, 2]].ravel())
    parts = [parameter[order].T for parameter in layer.get_parameters()]
    output, _, update, _, new, _ = ops.DynamicGRUV2(gate_order="zrh")(x, *parts, None, first[0])
    np.testing.assert_allclose(output, layer(x, first)[0], atol=1e-6)
    np.testing.assert_allclose((update * first + (1 - update) * new)[0], output[0], atol=1e-6)


def attention(queries, keys, values, heads, added=0):
    queries, keys, values = (x.reshape(*x.shape[:2], heads, -1) for x in (queries, keys, values))
    shares = np.exp(np.einsum("qbhd,kbhd->bhqk", queries, keys) / queries.shape[3] ** 0.5 + added)
    mixed = np.einsum("bhqk,kbhd->qbhd", shares / shares.sum(-1, keepdims=True), values)
    return mixed.reshape(*mixed.shape[:2], -1)


def test_attention_with_both_masks_and_extra_keys(mode):
    padding = np.array([[False, True, False], [False, False, True]])

    def formula(query, memory, mask, weight, bias, extra_key, extra_value, out_weight, out_bias):
        parts = [
            x @ w.T + b for x, w, b in zip((query, memory, memory), np.split(weight, 3), np.split(bias, 3))
        ]
        keys, values = (
            np.concatenate([x, row.repeat(2, 1), np.zeros((1, 2, 4))])
            for x, row in zip(parts[1:], (extra_key, extra_value))
        )
        added = np.pad(np.where(padding[:, None, None], -np.inf, mask), [(0, 0)] * 3 + [(0, 2)])
        return attention(parts[0], keys, values, 2, added) @ out_weight.T + out_bias

    layer = nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)
    cell = Calling(
        layer, lambda layer, x, memory, mask: layer(x, memory, memory, Tensor(padding), False, mask)[0]
    )
    check(mode, cell, formula, normal(5, 2, 4), normal(3, 2, 4), normal(5, 3))


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer(norm_first):
    def formula(x, weight, bias, *parameters):
        out, first, second, *norms = zip(parameters[::2], parameters[1::2])
        branches = (
            lambda x: attention(*np.split(x @ weight.T + bias, 3, -1), 2) @ out[0].T + out[1],
            lambda x: np.maximum(x @ first[0].T + first[1], 0) @ second[0].T + second[1],
        )
        x = x.swapaxes(0, 1)
        for branch, (gamma, beta) in zip(branches, norms):
            y = x if norm_first else x + branch(x)
            y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5) * gamma + beta
            x = x + branch(y) if norm_first else y
        return x.swapaxes(0, 1)

    layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=norm_first)
    check(ms.jit(fullgraph=True), layer, formula, normal(2, 3, 4))


def test_a_masked_transformer_does_not_see_ahead():
    model = nn.Transformer(4, 2, 1, 2, 6)
    assert [parameter.name for parameter in model.get_parameters()][-3:] == [
        "decoder.layers.1.norm3.beta", "decoder.norm.gamma", "decoder.norm.beta",
    ]  # fmt: skip
    source, target, mask = Tensor(normal(2, 1, 4)), normal(3, 1, 4), Tensor(np.triu(np.ones((3, 3), bool), 1))
    before = model(source, Tensor(target), tgt_mask=mask).asnumpy()
    target[2] *= -1
    after = model(source, Tensor(target), tgt_mask=mask).asnumpy()
    assert np.isclose(before, after).all((1, 2)).tolist() == [True, True, False]


def test_flash_attention_shares_keys_between_heads():
    queries, keys, values = normal(3, 2, 8), normal(4, 2, 4), normal(4, 2, 4, seed=1)
    shared = (x.reshape(4, 2, 2, 2).repeat(2, 2).reshape(4, 2, 8) for x in (keys, values))
    wanted = attention(queries, *shared, 4, np.triu(np.full((3, 4), -np.inf), 2))
    result = ops.flash_attention_score(
        *map(Tensor, (queries, keys, values)), 4, scalar_value=0.5**0.5, input_layout="SBH", sparse_mode=3
    )
    np.testing.assert_allclose(result, wanted, atol=1e-6)


def test_sparse_labels_give_the_dense_loss_and_gradient():
    logits, frames = Tensor(normal(5, 2, 4)), Tensor([5, 3])
    sparse = Tensor([[0, 0], [0, 1], [0, 2], [1, 0]]), Tensor([1, 1, 2, 0])

    def dense(logits, lengths, labels):
        return nn.CTCLoss(3, "none")(ops.log_softmax(logits), Tensor(labels), frames, lengths)

    wanted, slope = ms.value_and_grad(dense)(logits, (3, 1), [[1, 1, 2], [0, 0, 0]])
    losses, gradient = ops.CTCLoss()(logits, *sparse, frames)
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)
    np.testing.assert_allclose(gradient, slope, atol=1e-5)
    np.testing.assert_allclose(
        ms.grad(lambda x: ops.CTCLoss()(x, *sparse, frames)[0])(logits), slope, atol=1e-5
    )
    collapsed = ops.CTCLoss(preprocess_collapse_repeated=True)(logits, *sparse, frames)[0]
    np.testing.assert_allclose(collapsed, dense(logits, (2, 1), [[1, 2, 0], [0, 0, 0]]), rtol=1e-5)
    with pytest.raises(ValueError, match="more labels than frames"):
        ops.CTCLoss()(logits, *sparse, Tensor([2, 3]))
    assert ops.CTCLoss(ignore_longer_outputs_than_inputs=True)(logits, *sparse, Tensor([2, 3]))[0][0] == 0


def test_greedy_decoding():
    scores = ops.one_hot(Tensor([[0, 1], [0, 2], [2, 1], [0, 0]]), 3, 1.0, 0.0)
    places, labels, shape, totals = (part.tolist() for part in ops.ctc_greedy_decoder(scores, Tensor([4, 2])))
    assert (places, labels, shape, totals) == ([[0, 0], [0, 1], [1, 0]], [0, 0, 1], [2, 2], [[-4], [-2]])


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda x: nn.LSTM(3, 2)(x), ValueError, "3 features"),
        (lambda x: nn.LSTM(4, 2)(x, x), TypeError, "pair"),
        (lambda x: nn.GRU(4, 2)(x, ops.zeros((1, 3, 2))), ValueError, r"shape \(2, 2\)"),
        (lambda x: nn.GRU(4, 2, 2)(x, ops.zeros((1, 2, 2))), ValueError, "2 layers"),
        (lambda x: nn.GRU(4, 2)(x, None, Tensor([1, 4])), IndexError, "seq_length"),
        (lambda x: nn.RNN(4, 2, nonlinearity="gelu"), ValueError, "nonlinearity"),
        (lambda x: nn.MultiheadAttention(4, 3), ValueError, "3 heads"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, x, x, attn_mask=x), ValueError, "attn_mask"),
        (lambda x: ops.DynamicRNN(use_peephole=True), NotImplementedError, "use_peephole"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(Tensor(normal(3, 2, 4)))
