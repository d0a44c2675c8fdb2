import numpy as np
import pytest
from ir.graphs import graph_of

import mycena as ms
from mycena import ops
from mycena.context import FlagWarning, compile_options
from mycena.passes import spellings
from mycena.passes.options import DEFAULT, PASSES
from mycena.runtime.program import Program

FIRST = {"cluster", "loop_merge", "in_place"}
ALL = set(PASSES)


def flags(text):
    return {"graph_kernel_flags": text}


@pytest.mark.parametrize(
    ("settings", "level", "passes"),
    [
        ({}, None, ALL),
        ({}, "O0", set()),
        ({"enable_graph_kernel": False}, None, set()),
        ({"enable_graph_kernel": False}, "O1", ALL),
        ({"jit_config": {"jit_level": "O0"}}, None, set()),
        ({"jit_config": ms.JitConfig("O0")}, "O1", ALL),
        ({"jit_config": ms.JitConfig()}, None, ALL),
        (flags("--opt_level=0"), "O1", set()),
        ({"enable_graph_kernel": False, **flags("--opt_level=1")}, "O0", FIRST),
        (flags("--opt_level=2"), None, FIRST | {"recompute"}),
        (flags("--opt_level=1 --enable_stitch_fusion"), None, FIRST | {"stitch"}),
        (flags("--enable_parallel_fusion=off --disable_pass=stitch,recompute"), None, FIRST),
        (flags("--opt_level=0 --enable_pass=cluster"), None, {"cluster"}),
    ],
)
def test_which_passes_run(settings, level, passes):
    ms.set_context(**settings)
    assert compile_options(level).passes == passes


def test_equal_settings_give_one_object():
    off = compile_options("O0")
    assert compile_options() is DEFAULT
    ms.set_context(**flags("--opt_level=0"))
    assert compile_options() is off


def test_the_environment_prevails_flag_by_flag(monkeypatch):
    ms.set_context(**flags("--opt_level=3 --enable_pass=stitch"))
    monkeypatch.setenv("MS_DEV_GRAPH_KERNEL_FLAGS", "--opt_level=1 --mystery")
    with pytest.warns(FlagWarning, match="MS_DEV_GRAPH_KERNEL_FLAGS, '--mystery'"):
        assert compile_options().passes == FIRST | {"stitch"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("opt_level=0", "opt_level=0"),
        ("--", "--"),
        ("--opt_level=-1", "--opt_level=-1"),
        ("--opt_level=9", "--opt_level=9"),
        ("--opt_level=3 --opt_level=0", "--opt_level=0"),
        ("--enable_stitch_fusion=maybe", "--enable_stitch_fusion=maybe"),
        ("--disable_pass", "--disable_pass"),
        ("--disable_pass=stich", "stich"),
        ("--disable_expand_ops=Softmax,Sofmax", "Sofmax"),
        ("--enable_cluster_ops_only=Add,LayerNorm", "LayerNorm"),
    ],
)
def test_a_bad_flag_warns_by_name_at_the_users_line(text, named):
    with pytest.warns(FlagWarning, match=f"'{named}'") as caught:
        ms.set_context(**flags(text))
    assert [warning.filename for warning in caught] == [__file__]
    assert compile_options().passes == ALL


def test_every_translated_name_is_an_operator():
    assert set().union(*spellings._OTHER_NAMES.values()) <= spellings.existing()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "kernels"),
    [
        ("", 1),
        ("--opt_level=0", 4),
        ("--disable_expand_ops=GeLU", 3),
        ("--disable_cluster_ops=GeLU", 3),
        ("--disable_expand_ops=GeLUGrad,layer_norm_grad", 1),
        ("--disable_cluster_ops=ReduceSum", 2),
        ("--enable_expand_ops_only=Softmax", 3),
        ("--enable_expand_ops_only=gelu_tanh", 1),
    ],
)
def test_flags_change_the_kernels_and_not_the_result(text, kernels):
    def function(x):
        return ops.gelu(x * x - x, approximate="tanh").sum(-1)

    x = np.random.default_rng(0).standard_normal((8, 40), np.float32)
    ms.set_context(**flags(text))
    program = Program(graph_of(function, x), options=compile_options())
    assert len(program.plan.launches) == kernels
    np.testing.assert_allclose(program.bind()(x)[0], function(ms.Tensor(x)).asnumpy(), rtol=1e-5)


@pytest.mark.parametrize(("listed", "kernels"), [("Mul,Add,RealDiv", 1), ("Mul,Add", 2), ("Mul", 3)])
def test_only_the_listed_primitives_cluster(listed, kernels):
    ms.set_context(**flags(f"--disable_cluster_ops=Mul --enable_cluster_ops_only={listed}"))
    graph = graph_of(lambda x: (x * x + 1) / x, np.ones((8, 40), np.float32))
    assert len(Program(graph, options=compile_options()).plan.launches) == kernels


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("nonsense", 1, ValueError),
        ("device_target", "TPU", ValueError),
        ("save_graphs", 4, ValueError),
        ("save_graphs", "1", TypeError),
        ("precompile_only", True, ValueError),
        ("jit_config", {"jit_level": "O7"}, ValueError),
        ("jit_config", {"level": "O1"}, ValueError),
        ("runtime_num_threads", -1, ValueError),
    ],
)
def test_a_wrong_setting_changes_nothing(name, value, error):
    with pytest.raises(error, match="set_context"):
        ms.set_context(enable_graph_kernel=False, **{name: value})
    assert ms.get_context("enable_graph_kernel") is True
