"""A slice of the random programs, and proof that the comparison notices small faults. `run.py` runs more."""

from dataclasses import replace

import numpy as np
import pytest
from programs.compare import Difference, cases_of, compare
from programs.generate import generate
from programs.program import Input, Program
from programs.shrink import shrink

from mycena.ops import core
from mycena.runtime.program import Executable

_SEEDS, _GROUP = 100, 10


@pytest.mark.parametrize("first", range(0, _SEEDS, _GROUP))
def test_compiled_and_eager_programs_agree_with_numpy(first):
    checked = 0
    for program in map(generate, range(first, first + _GROUP)):
        if cases := cases_of(program):
            checked += 1
            try:
                compare(program, cases)
            except Difference as difference:
                pytest.fail("\n".join(map(str, shrink(program, difference))))
    assert checked >= _GROUP * 0.7


def test_a_seed_always_gives_the_same_program():
    assert [str(generate(seed)) for seed in range(20)] == [str(generate(seed)) for seed in range(20)]


_PRODUCT = Program(
    0,
    "v3 = ops.tanh(x1)\nv4 = v3.permute((1, 0))\nv5 = ops.matmul(v4, x2)\nv6 = x2 * 2\nreturn [v5, v6]",
    {"x1": Input((33, 17), "float32"), "x2": Input((33, 47), "float32")},
)


def _difference(program):
    with pytest.raises(Difference) as caught:
        compare(program, cases_of(program))
    return caught.value


def _tamper(monkeypatch, change):
    """Lets `change` at the operands and outputs of every compiled call."""
    call = Executable.__call__

    def tampered(self, *operands):
        outputs = call(self, *operands)
        change(operands, outputs)
        return outputs

    monkeypatch.setattr(Executable, "__call__", tampered)


@pytest.mark.cpu_only
def test_one_slightly_wrong_element_is_found_and_shrunk(monkeypatch):
    def spoil_the_product(operands, outputs):
        for output in outputs:
            if output.shape == (17, 47):
                output[-1, -1] += 1e-3

    _tamper(monkeypatch, spoil_the_product)
    program, difference = shrink(_PRODUCT, _difference(_PRODUCT))
    assert "[16, 46]" in str(difference) and "1 of 799 wrong" in str(difference)
    assert program.body == "v5 = ops.matmul(v4, x2)\nreturn [v5]"


@pytest.mark.cpu_only
def test_a_damaged_argument_is_found(monkeypatch):
    def spoil_an_operand(operands, outputs):
        if len(outputs) > 1:
            operands[0][0, 0] = np.nextafter(operands[0][0, 0], np.float32(9))

    _tamper(monkeypatch, spoil_an_operand)
    assert _difference(_PRODUCT).kind == "jit state value"


@pytest.mark.cpu_only
def test_a_write_beyond_a_result_is_found(monkeypatch):
    def overrun(operands, outputs):
        if len(outputs) > 1:
            np.lib.stride_tricks.as_strided(outputs[0], (outputs[0].size + 1,), (4,))[-1] = 0

    _tamper(monkeypatch, overrun)
    assert _difference(_PRODUCT).kind == "stray write"


@pytest.mark.parametrize("order", [1, 2])
def test_a_gradient_rule_that_is_wrong_in_both_modes_is_found(monkeypatch, order):
    program = replace(_PRODUCT, body="return [x1.permute((1, 0)) * x1.permute((1, 0))]", order=order)
    rule = core.transpose.rule
    monkeypatch.setattr(core.transpose, "rule", lambda *operands, **named: rule(*operands, **named) * 1.01)
    assert _difference(program).kind == "eager gradient"
