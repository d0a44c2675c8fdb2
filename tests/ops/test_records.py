"""Checks every operator against its record: see `harness.py`."""

import ml_dtypes
import numpy as np
import pytest
from ops.harness import discover, normal, tensor

import mycena as ms
from mycena import ops

RECORDS = discover()
TOLERANCES = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 1.6e-2}
STEP = 1e-6


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.name)


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def stored(call, dtype):
    with np.errstate(over="ignore"):
        return [array.astype(dtype) if array.dtype == np.float64 else array for array in call.arrays()]


def tensors(call, dtype):
    return [tensor(array) for array in stored(call, dtype)]


def referred(record, call, arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(part) for part in listed(call.apply(record.reference, arrays))]


def check(record, call, dtype, results):
    """The reference works in float64, from the same rounded inputs that the operator had."""
    inputs = [rounded.astype(array.dtype) for rounded, array in zip(stored(call, dtype), call.arrays())]
    for result, wanted in zip(listed(results), referred(record, call, inputs), strict=True):
        with np.errstate(over="ignore"):
            wanted = wanted.astype(dtype) if wanted.dtype == np.float64 else wanted
        actual = result.asnumpy()
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), call
        if result.dtype.is_float:
            error = TOLERANCES[wanted.dtype.type] * record.tolerance
            floor = max(error * record.floor, float(ml_dtypes.finfo(wanted.dtype).smallest_normal))
            np.testing.assert_allclose(
                actual.astype(float), wanted.astype(float), error, floor, err_msg=str(call)
            )
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=str(call))


def smooth_positions(call):
    return tuple(position for position, array in enumerate(call.arrays()) if array.dtype == np.float64)


def has_gradient(record):
    call = record.samples[0]
    return smooth_positions(call) and any(
        part.dtype == np.float64 for part in referred(record, call, call.arrays())
    )


class Loss:
    """A scalar function of a call's arrays: quadratic, so that linear operators have second gradients."""

    def __init__(self, record, call):
        self.record, self.call = record, call
        self.arrays, self.positions = call.arrays(), smooth_positions(call)
        parts = referred(record, call, self.arrays)
        self.offsets = {
            at: normal(*part.shape, seed=7) for at, part in enumerate(parts) if part.dtype == np.float64
        }

    def reference(self, arrays):
        parts = referred(self.record, self.call, arrays)
        return sum(((parts[at] + offset) ** 2).sum() for at, offset in self.offsets.items())

    def gradients(self):
        offsets = {at: tensor(offset) for at, offset in self.offsets.items()}

        def terms(*inputs):
            parts = listed(self.call.apply(self.record.function, inputs))
            return [ops.square(parts[at] + offset) for at, offset in offsets.items()]

        return lambda *inputs: listed(ms.grad(terms, self.positions)(*inputs))

    def slope(self, function, directions):
        """The central difference of `function`, given a direction for each position that moves."""
        ahead, behind = (
            function(
                [
                    array + step * directions[at] if at in directions else array
                    for at, array in enumerate(self.arrays)
                ]
            )
            for step in (STEP, -STEP)
        )
        return (ahead - behind) / (2 * STEP)

    def check(self, gradients):
        for position, gradient in zip(self.positions, gradients, strict=True):
            assert (gradient.shape, gradient.dtype) == (self.arrays[position].shape, ms.float64)
            direction = normal(*gradient.shape, seed=8)
            wanted = self.slope(self.reference, {position: direction})
            noise = 1e-8 * (1 + self.reference(self.arrays))
            assert (gradient.asnumpy() * direction).sum() == pytest.approx(wanted, rel=1e-6, abs=noise), (
                self.call
            )


DIFFERENTIABLE = [record for record in RECORDS if has_gradient(record)]


@each(RECORDS)
def test_values(record):
    for call in (*record.samples, *record.edges):
        check(record, call, np.float32, call.apply(record.function, tensors(call, np.float32)))


@each(RECORDS)
def test_compiled_values(record):
    calls = [*record.samples, *record.edges]

    @ms.jit(fullgraph=True)
    def compiled(inputs):
        return [call.apply(record.function, values) for call, values in zip(calls, inputs)]

    for call, results in zip(calls, compiled([tensors(call, np.float32) for call in calls]), strict=True):
        check(record, call, np.float32, results)


@each([record for record in RECORDS if smooth_positions(record.samples[0])])
def test_other_precisions(record):
    call = record.samples[0]
    for dtype in (np.float64, np.float16, ml_dtypes.bfloat16):
        check(record, call, dtype, call.apply(record.function, tensors(call, dtype)))


@each(DIFFERENTIABLE)
def test_gradients(record):
    for call in filter(smooth_positions, record.samples):
        loss = Loss(record, call)
        loss.check(loss.gradients()(*tensors(call, np.float64)))


@each(DIFFERENTIABLE)
def test_compiled_gradients(record):
    loss = Loss(record, record.samples[0])
    loss.check(ms.jit(loss.gradients(), fullgraph=True)(*tensors(loss.call, np.float64)))


@each(DIFFERENTIABLE)
def test_second_gradients(record):
    """A Hessian-vector product, against differences of the first gradients."""
    loss = Loss(record, record.samples[0])
    first = loss.gradients()
    directions = {
        position: normal(*loss.arrays[position].shape, seed=9 + position) for position in loss.positions
    }

    def projected(*inputs):
        return [
            gradient * tensor(direction) for gradient, direction in zip(first(*inputs), directions.values())
        ]

    def joined(gradients):
        return np.concatenate([gradient.asnumpy().ravel() for gradient in gradients])

    actual = joined(listed(ms.grad(projected, loss.positions)(*map(tensor, loss.arrays))))
    wanted = loss.slope(lambda arrays: joined(first(*map(tensor, arrays))), directions)
    np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-7 * (1 + np.abs(wanted).max()))


@each([record for record in RECORDS if record.invalid])
def test_invalid_calls(record):
    for invalid in record.invalid:
        with pytest.raises(invalid.error, match=invalid.match):
            invalid.call.apply(record.function, tensors(invalid.call, np.float32))


def test_each_operator_has_one_record():
    names = [record.name for record in RECORDS]
    assert sorted(set(names)) == sorted(names)
