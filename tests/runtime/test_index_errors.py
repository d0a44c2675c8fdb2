"""An index out of range raises, leaves the state as an eager run would, and spoils no later call."""

import numpy as np
import pytest

import mycena as ms
from mycena import Tensor, nn, ops


def trainer(mode):
    ms.set_seed(0)
    network = nn.SequentialCell(nn.Embedding(20, 64), nn.Dense(64, 5))
    optimizer = nn.Adam(network.trainable_params(), 0.01)
    differentiate = ms.value_and_grad(
        lambda tokens, labels: ops.cross_entropy(network(tokens), labels), None, optimizer.parameters
    )

    @mode
    def step(tokens, labels):
        loss, gradients = differentiate(tokens, labels)
        optimizer(gradients)
        return loss

    def state():
        parameters = [*network.get_parameters(), *optimizer.get_parameters()]
        return {parameter.name: parameter.asnumpy().tobytes() for parameter in parameters}

    return lambda *arrays: step(*map(Tensor, arrays)).item(), state


@pytest.mark.parametrize("operand", [0, 1], ids=["token", "label"])
def test_a_failed_training_step_is_as_if_it_had_not_been_tried(mode, operand):
    good = [np.arange(2000) % 20, np.arange(2000) % 5]
    (step, state), (undisturbed, undisturbed_state) = trainer(mode), trainer(mode)
    assert step(*good) == undisturbed(*good)
    for position in (0, 1999):
        bad = [array.copy() for array in good]
        bad[operand][position] = 77
        with pytest.raises(IndexError, match="index 77 is out of range"):
            step(*bad)
        changed = [name for name, value in state().items() if value != undisturbed_state()[name]]
        assert not changed
    assert step(*good) == undisturbed(*good)
    assert state() == undisturbed_state()


def test_a_later_write_does_not_happen_even_if_it_needs_nothing_from_the_lookup(mode):
    counter, table = ms.Parameter([0.0]), Tensor([5.0, 6.0])

    @mode
    def function(position):
        found = table[position]
        ops.assign(counter, counter + 1)
        return found

    with pytest.raises(IndexError):
        function(Tensor([2]))
    assert counter.item() == 0
    assert (function(Tensor([1])).item(), counter.item()) == (6, 1)


@pytest.mark.parametrize("index", [5, -6, 2**32, 2**63 - 1, -(2**63)])
def test_the_error_names_the_index_the_range_and_the_line(mode, index):
    @mode
    def function(table, rows):
        return table[rows]

    with pytest.raises(
        IndexError, match=rf"index {index} is out of range: .* -5 to 4\.\n.*return table\[rows\]"
    ):
        function(ops.ones((5, 3)), Tensor(np.array([1] * 20 + [index], np.int64)))
