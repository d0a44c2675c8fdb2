import json

import numpy as np
import pytest
from debug.descriptions import evaluate, kernel, operator, row_sums, run, tensor

import mycena as ms
from mycena import ops
from mycena.capture.jit import specialisation_for
from mycena.cli.main import main
from mycena.debug import DescriptionError, decode, describe, trial
from mycena.passes.pipeline import GRAPH_PASSES

X = np.random.default_rng(0).standard_normal((4, 6), np.float32)


@pytest.mark.parametrize("version", [1, 2])
def test_axes_as_attributes_or_constant_operands(version):
    np.testing.assert_allclose(run(decode(row_sums(version)), X)[0], np.exp(X / 2).sum(1), rtol=1e-5)


@pytest.mark.cpu_only
def test_a_kernels_description_means_the_same_to_numpy():
    report = ms.explain(lambda x: (ops.exp(x - x.amax(1, True)) * 3).sum(1), ms.Tensor(X))
    (only,) = report.kernels
    assert only.description["op"].startswith("Fused_ReduceMax_Sub_Exp_Mul_ReduceSum_")
    (result,) = evaluate(only.description, X)
    np.testing.assert_allclose(result.ravel(), 3 * np.exp(X - X.max(1, keepdims=True)).sum(1), rtol=1e-5)


ROWS = ms.Tensor([3, 0, 3])
FUNCTIONS = {
    "scalars": lambda x: x.sum() * 2 + x.max(),
    "infinity": lambda x: ops.where((x > 0) & ~(x > 1), x, float("-inf")),
    "slices": lambda x: ops.concat([x[::-1, 1:5:2], x.T[:4, :3]], 1),
    "padding": lambda x: ops.pad(x, (1, 2), value=7.0) + ops.arange(9),
    "products": lambda x: x @ x.T + ops.matmul(x.reshape(2, 2, 6), x.reshape(2, 6, 2)).sum(),
    "indexing": ms.grad(lambda x: (x[ROWS] ** 2).sum()),
    "windows": ms.grad(
        lambda x: (ops.conv2d(x.reshape(1, 1, 4, 6), x[:2, :4].reshape(2, 1, 2, 2)) ** 2).sum()
    ),
    "halves": lambda x: ops.softmax(x.astype(ms.float16)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_graphs_survive_being_described(name):
    specialisation, operands = specialisation_for(FUNCTIONS[name], ms.Tensor(X))
    graph = specialisation.graph
    for graph_pass in GRAPH_PASSES:
        graph = graph_pass(graph)
    decoded = decode(json.loads(json.dumps(describe(graph), allow_nan=False)))
    wanted = FUNCTIONS[name](ms.Tensor(X)).asnumpy()
    np.testing.assert_allclose(run(decoded, *operands)[0].reshape(wanted.shape), wanted, rtol=1e-5, atol=1e-5)


def _gather(offset):
    x, positions = tensor("x", (4,)), tensor("i", (1,), "int64", value=offset)
    return kernel([x], [operator("GatherAxes", [x, positions], tensor("y", (1,)), axes=[0])])


def test_positions_from_a_description_are_checked():
    assert run(decode(_gather(2)), X[0, :4])[0] == X[0, 2]
    with pytest.raises(IndexError, match="index 1000000 is out of range"):
        run(decode(_gather(10**6)), X[0, :4])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("op_desc", 1, "name"), "Frobnicate", r"op_desc\[1\].name: the operator 'Frobnicate' is not"),
        (("op_desc", 1, "name"), "Add", r"op_desc\[1\].input_desc: Add needs more operands"),
        (("op_desc", 0, "name"), "Neg", r"op_desc\[0\].input_desc\[1\]\[0\]: Neg does not take"),
        (("op_desc", 1, "input_desc", 0, 0, "tensor_name"), "output_0_2", "neither an input nor an earlier"),
        (("op_desc", 1, "output_desc", 0, "shape"), [6, 4], r"declared as float32\[6, 4\], but it is"),
        (("op_desc", 1, "output_desc", 0, "tensor_name"), "input_0", "defined a second time"),
        (("op_desc", 1, "attr"), [{"name": "base", "value": 2}], "the only 'base' that is supported"),
        (("op_desc", 2, "input_desc", 1, 0, "value"), 2, r"op_desc\[2\]: for ReduceSum, \[2\] are not"),
        (("op_desc", 0, "input_desc", 1, 0, "value"), "half", "expected a number of type float32"),
        (("op_desc", 0, "input_desc", 1, 0, "data_type"), "float64", "must have one dtype"),
        (("input_desc", 0, 0, "shape"), [-1, 6], "no negative extent"),
        (("input_desc", 0, 0, "shape"), [2**40, 2**40], "more elements than the limit"),
        (("input_desc", 0, 0, "format"), "FRACTAL_NZ", "expected DefaultFormat"),
        (("op_desc",), [{}] * 20_001, "the limit is 20000"),
        (("output_desc",), [], "at least one output"),
    ],
)
def test_a_fault_is_named_with_its_file_and_place(tmp_path, path, value, message):
    part = description = row_sums()
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    (tmp_path / "faulty.json").write_text(json.dumps(description))
    with pytest.raises(DescriptionError, match=f"faulty.json: .*{message}"):
        decode(tmp_path / "faulty.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_line_ends(tmp_path, encoding):
    (tmp_path / "k.json").write_text(json.dumps(row_sums(), indent=1), encoding, newline="\r\n")
    assert describe(decode(tmp_path / "k.json")) == describe(decode(row_sums()))


@pytest.mark.cpu_only
def test_the_command_checks_and_times_a_saved_kernel(tmp_path, capsys):
    (path,) = ms.explain(ops.softmax, ms.Tensor(X)).save(tmp_path / "kernels")
    assert main(["kernel", str(path)]) == 0
    assert "agrees with" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b'{\n"a": }', "line 2, column 6"),
        (b"[" * 10**6, "nested too deeply"),
        (b'{"a": 1, "a": 2}', "appears twice"),
        (b"\x80\x81\x82\x83", "not JSON"),
        (b"[]", "expected an object"),
        (json.dumps(_gather(9)).encode(), "index 9 is out of range"),
    ],
    ids=range(7),
)
def test_the_command_fails_in_one_line(tmp_path, capsys, content, message):
    if content is not None:
        (tmp_path / "k.json").write_bytes(content)
    assert main(["kernel", str(tmp_path / "k.json")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "k.json: " in line and message in line


def test_the_check_notices_a_wrong_kernel(monkeypatch):
    wrong = row_sums()
    wrong["op_desc"][0]["input_desc"][1][0]["value"] = 0.501
    real = trial.Program
    monkeypatch.setattr(
        trial, "Program", lambda graph, **more: real(graph if more else decode(wrong), **more)
    )
    with pytest.raises(trial.MismatchError, match="4 of 4 elements differ"):
        trial.try_alone(decode(row_sums()))
