import os
import re
from pathlib import Path

import numpy as np
import pytest

import mycena as ms
from mycena import nn, ops
from mycena.ir.graph import Graph, TensorType
from mycena.ir.source import Source
from mycena.passes.dumps import draw_graph
from mycena.primitives import elementwise

X = ms.Tensor(np.ones((3, 5), np.float32))


class Gate(nn.Cell):
    def construct(self, x):
        return ops.tanh(x) * x


def stages(folder):
    """The stage, name and number of each file, in the order of writing."""
    found = (re.fullmatch(r"(\d\d)_(\w+)_(\d{4,})\.ir", path.name) for path in Path(folder).glob("*.ir"))
    return sorted((int(match[3]), int(match[1]), match[2]) for match in found)


def text(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path.read_text()


def test_each_stage_has_a_file_and_one_counter_numbers_them():
    ms.set_context(mode=ms.GRAPH_MODE, save_graphs=True, save_graphs_path="first")
    Gate()(X)
    ms.set_context(save_graphs_path=Path("second"))
    Gate()(X)
    first = stages("first")
    assert [stage for _, stage, _ in first] == list(range(len(first)))
    assert (first[0][2], first[-1][2]) == ("capture", "kernels")
    assert stages("second")[0][0] == first[-1][0] + 1
    for pattern in ("00_*.ir", "00_*.dot", "*_kernels_*.ir"):
        assert re.search(r"tanh.*test_dumps.py:\d+ Gate", text("first", pattern))
    assert "return ops.tanh(x) * x" in text("first", "00_*.ir")


def test_the_environment_dumps_loops_and_no_eager_operator(monkeypatch):
    monkeypatch.setenv("MS_DEV_SAVE_GRAPHS", "2")
    monkeypatch.setenv("MS_DEV_SAVE_GRAPHS_PATH", "graphs")
    ops.atanh(X[:2, :3])
    assert not os.listdir()

    @ms.jit(fullgraph=True)
    def halve(x):
        while x.sum() > 1:
            x = x / 2
        return x

    halve(X)
    assert "unless" in text("graphs", "*_kernels_*.ir")
    assert "cluster1" in text("graphs", "00_*.dot")


def test_dump_as_text_lists_a_fused_kernels_members():
    ms.set_context(mode=ms.GRAPH_MODE, graph_kernel_flags="--dump_as_text")
    Gate()(X)
    members = text("graph_kernel_dump", f"graph_kernel_cluster_{os.getpid()}.txt")
    assert re.findall(r"^kernel|\w+(?= ->)", members) == ["kernel", "tanh", "multiply"]


def test_an_unusable_folder_only_warns():
    Path("taken").touch()
    ms.set_context(mode=ms.GRAPH_MODE, save_graphs=1, save_graphs_path="taken")
    with pytest.warns(UserWarning, match="Cannot write dumps in .*taken"):
        np.testing.assert_allclose(Gate()(X).asnumpy(), np.tanh(1), rtol=1e-6)


def test_a_users_text_stays_text_in_a_drawing():
    graph = Graph()
    x = graph.add_input(TensorType(ms.float32, ()))
    graph.add(elementwise.exp, [x], {}, Source("a.py", 1, '" URL="\\N&lt;'))
    assert r'a.py:1 \" URL=\"\\N&amp;lt;"]' in "\n".join(draw_graph(graph))
