# ruff: noqa: F821
import shutil
import subprocess

import numpy as np
import pytest

import mycena as ms
from mycena import ops
from mycena.custom.registry import find_op

X = np.arange(6, dtype=np.float32).reshape(2, 3)
F32, F16 = ops.DataType.F32_Default, ops.DataType.F16_Default

ROW_SUMS = """
#include <stdint.h>
#include <string.h>
int RowSums(int count, void **data, int *ranks, int64_t **shapes, const char **dtypes, void *s, void *e) {
    if (count != 2 || ranks[0] != 2 || strcmp(dtypes[0], "float32")) return 7;
    for (int64_t i = 0; i < shapes[0][0] * shapes[0][1]; i++)
        ((float *)data[1])[i / shapes[0][1]] += ((float *)data[0])[i];
    return 0;
}
"""


def same(x, *others):
    return x


def squared(a):
    c = output_tensor(a.shape, a.dtype)
    for index in grid(a.shape):
        c[index] = a[index] * a[index]
    return c


def unary(builder, *dtypes):
    return builder.input(0, "x").output(0, "y").dtype_format(*dtypes).get_op_info()


def test_a_python_function_runs_at_every_call_and_may_have_several_results(mode):
    seen = []

    def function(x, factor):
        seen.append(factor)
        return x * factor, x.argmax(0)

    custom = ops.Custom(function, lambda x, _: (x, x[1:]), lambda x, _: (x, ms.int32))
    run = mode(lambda x, factor: custom(x + 1, factor))
    for rows, factor in enumerate([2.0, 3.0, 4.0, 5.0], 2):
        x = np.resize(X, (rows, 3))
        scaled, position = run(ms.Tensor(x), factor)
        np.testing.assert_array_equal(scaled.asnumpy(), (x + 1) * factor, strict=True)
        assert (position.tolist(), position.dtype) == ([1, 1, 1], ms.int32)
    assert seen == [2.0, 3.0, 4.0, 5.0]


@pytest.mark.parametrize(("function", "kind"), [(np.square, "pyfunc"), (squared, "hybrid")])
@pytest.mark.parametrize("inside", [True, False])
def test_bprop_decides_the_gradient(function, kind, inside, mode):
    custom = ops.Custom(function, same, same, kind, bprop=lambda x, out, dout: (dout * (out + x),))

    def loss(x):
        return (3 * custom(x)).sum()

    gradient = mode(ms.grad(loss)) if inside else ms.grad(mode(loss))
    np.testing.assert_array_equal(gradient(ms.Tensor(X)).asnumpy(), 3 * (X * X + X))


def test_a_missing_bprop_is_not_a_zero_gradient(mode):
    custom = ops.Custom(np.square, same, same)
    with pytest.raises(RuntimeError, match="no 'bprop'"):
        mode(ms.grad(lambda x: custom(x).sum()))(ms.Tensor(X))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_native_function(tmp_path, mode):
    library = tmp_path / "sums.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=ROW_SUMS, text=True, check=True
    )
    custom = ops.Custom(f"{library}:RowSums", lambda x: x[:1], same, "aot")
    run = mode(lambda x: custom(x.T) + 1)
    np.testing.assert_array_equal(run(ms.Tensor(X)).asnumpy(), X.sum(0) + 1)
    with pytest.raises(RuntimeError, match="status 7"):
        run(ms.Tensor(X, ms.int32))
    with pytest.raises(ValueError, match="cannot be loaded"):
        ops.Custom(f"{library}:Absent", same, same, "aot")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((same, same, same, "akg"), ValueError, "Use 'hybrid'"),
        ((3, same, same), TypeError, "'func'"),
        ((same,), TypeError, "are needed"),
        ((same, (3,), same), ValueError, "'out_shape' declares"),
        ((same, (-1, 3), same), ValueError, "in full"),
        ((same, same, ms.int32), TypeError, "'out_dtype' declares"),
        ((same, same, (ms.int32, ms.int32)), ValueError, "2 dtypes"),
        ((squared, (3,), None, "hybrid"), ValueError, "'out_shape' declares"),
        (("no_symbol.so", same, same, "aot"), ValueError, "file.so:Name"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.Custom(*arguments)(ms.Tensor(X))


def test_only_registered_dtypes_are_accepted(mode):
    infos = unary(ops.CustomRegOp().target("CPU"), F32, F32), unary(ops.CustomRegOp().target("GPU"), F16, F16)
    for custom in (
        ops.Custom(ops.custom_info_register(*infos)(lambda x: x * x), same, same),
        ops.Custom(squared, func_type="hybrid", reg_info=infos),
        ops.kernel(reg_info=infos)(squared),
    ):
        run = mode(lambda x, custom=custom: custom(x))
        np.testing.assert_array_equal(run(ms.Tensor(X)).asnumpy(), X * X)
        with pytest.raises(TypeError, match="registration lists only"):
            run(ms.Tensor(X, ms.float16))


def test_the_first_registration_for_each_processor_stays():
    first, other = unary(ops.AkgGpuRegOp("Twice"), F32, F32), unary(ops.AkgAscendRegOp("Twice"), F16, F16)
    for info in (first, other):
        ops.op_info_register(info)(lambda: None)
    with pytest.warns(UserWarning, match="'Twice' is already registered"):
        ops.op_info_register(unary(ops.AkgGpuRegOp("Twice"), F16, F16))(lambda: None)
    assert [find_op("Twice", "AKG", each) for each in ("CUDA", "AiCore", "CPU")] == [first, other, None]


def test_a_description_has_the_known_format():
    assert unary(ops.AkgCpuRegOp("Foo").fusion_type("OPAQUE").attr("a", "required", "float"), F32, F32) == {
        "op_name": "Foo",
        "inputs": [{"index": 0, "name": "x"}],
        "outputs": [{"index": 0, "name": "y"}],
        "attr": [{"name": "a", "paramType": "required", "type": "float"}],
        "fusion_type": "OPAQUE",
        "dtype_format": [(("float32", "DefaultFormat"), ("float32", "DefaultFormat"))],
        "imply_type": "AKG",
        "processor": "CPU",
    }
    with pytest.raises(ValueError, match="2 inputs and outputs"):
        unary(ops.CustomRegOp(), F32)
