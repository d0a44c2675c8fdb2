import copy
import pickle

import numpy as np
import pytest

import mycena as ms
from mycena import Parameter, ParameterTuple, Tensor, nn


class Holder(nn.Cell):
    def __init__(self, auto_prefix=True, **members):
        super().__init__(auto_prefix)
        for name, member in members.items():
            setattr(self, name, member)


class Scale(nn.Cell):
    def __init__(self, factor):
        super().__init__()
        self.factor = Parameter(float(factor))

    def construct(self, x, offset=1):
        return x * self.factor + offset


def names(cell):
    return [parameter.name for parameter in cell.get_parameters()]


def test_names_and_order():
    inner = Holder(
        norm=nn.BatchNorm1d(2),
        unnamed=Parameter(1.0),
        named=Parameter(1.0, "given"),
        plain=[Parameter(1.0), nn.Dense(1, 1)],
        several=ParameterTuple([Parameter(1.0, "first")]),
    )
    norm = ["norm.moving_mean", "norm.moving_variance", "norm.gamma", "norm.beta"]
    assert names(inner) == ["unnamed", "given", "first", *norm]
    assert names(Holder(False, inner=inner)) == ["unnamed", "given", "first", *norm]
    outer = Holder(b=Holder(a=inner))
    paths = [f"b.a.{name}" for name in ["unnamed", "named", "first", *norm]]
    assert names(outer) == list(outer.parameters_dict()) == list(dict(outer.parameters_and_names())) == paths
    assert [each.name for each in outer.untrainable_params()] == paths[3:5]
    assert [each.name for each in outer.trainable_params()] == paths[:3] + paths[5:]
    assert outer.trainable_params(recurse=False) == []
    outer.update_parameters_name("teacher.")
    assert names(outer) == [f"teacher.{path}" for path in paths]


def test_given_names_survive_only_at_the_root():
    assert names(nn.BatchNorm2d(1)) == ["mean", "variance", "gamma", "beta"]
    assert (names(nn.PReLU()), names(Holder(act=nn.PReLU()))) == (["a"], ["act.w"])


def test_what_is_shared_counts_once():
    first, second = nn.Dense(2, 2), nn.Dense(2, 2)
    second.weight = first.weight
    outer = Holder(net=Holder(a=first, b=first, c=second))
    assert names(outer) == ["net.a.weight", "net.a.bias", "net.c.bias"]
    assert [name for name, _ in outer.cells_and_names()] == ["", "net", "net.a", "net.c"]
    assert outer.net.name_cells() == {"a": first, "c": second}
    assert list(outer.net.cells()) == [first, second]


def test_clashing_names_become_paths():
    net = Holder(left=nn.CellList(), right=nn.CellList())
    net.left.append(Scale(1))
    assert names(net) == ["0.factor"]
    net.right.append(Scale(2))
    assert names(net) == ["left.0.factor", "right.0.factor"]


def test_replacing_and_inserting():
    net = Holder(late=None, a=Scale(1), b=Scale(2), w=Parameter(1.0))
    net.late = Scale(3)
    net.a = Scale(4)
    net.w = None
    del net.b
    net.insert_child_to_cell("child", Scale(5))
    net.insert_param_to_cell("extra", Parameter(6.0))
    values = {name: each.item() for name, each in net.parameters_dict().items()}
    assert list(values.items()) == [("extra", 6), ("a.factor", 4), ("late.factor", 3), ("factor", 5)]


def test_assigning_a_tensor_to_a_parameter_sets_its_data(mode):
    class Counter(nn.Cell):
        def __init__(self):
            super().__init__()
            self.total = Parameter(0.0)

        def construct(self, x):
            self.total += x
            return self.total * 2

    counter = Counter()
    total, call = counter.total, mode(counter)
    assert [call(Tensor(1.5)).item() for _ in range(3)] == [3, 6, 9]
    assert counter.total is total
    assert total.item() == 4.5


def test_apply_visits_children_first():
    visited = []
    net = Holder(body=nn.SequentialCell(nn.ReLU(), nn.Tanh()))
    assert net.apply(lambda cell: visited.append(cell.cls_name)) is net
    assert visited == ["ReLU", "Tanh", "SequentialCell", "Holder"]


def test_set_train_reaches_every_cell_and_compiled_code(mode):
    net = nn.SequentialCell(nn.SequentialCell(nn.Dropout(p=0.5)))
    x, call = ms.ops.ones(200), mode(lambda x: net(x))
    assert set(call(x).tolist()) == {1}
    assert net.set_train() is net
    assert set(call(x).tolist()) == {0, 2}

    @mode
    def evaluate(x):
        net.set_train(False)
        return net(x)

    for _ in range(2):
        net.set_train()
        assert set(evaluate(x).tolist()) == set(call(x).tolist()) == {1}


def test_to_float_computes_in_half_precision_and_keeps_the_weights(mode):
    net = nn.SequentialCell(
        nn.Embedding(4, 3, embedding_table="ones"), nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Dense(3, 2)
    )
    ids, call = Tensor([[0, 3]]), mode(lambda ids: net(ids))
    single = call(ids).asnumpy()
    net.to_float(ms.float16)
    half = call(ids)
    assert half.dtype is ms.float16
    np.testing.assert_allclose(half.asnumpy(), single, atol=1e-2)
    gradients = mode(ms.grad(net, None, net.trainable_params()))(ids)
    assert {each.dtype for each in (*gradients, *net.get_parameters())} == {ms.float32}
    net[3].to_float(ms.float32)
    assert call(ids).dtype is ms.float32


@pytest.mark.parametrize("context", [ms.PYNATIVE_MODE, ms.GRAPH_MODE])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_is_independent_and_keeps_what_was_shared(duplicate, context):
    ms.set_context(mode=context)
    net = nn.SequentialCell(Scale(2), Scale(3)).set_train().to_float(ms.float16)
    net[1].factor = net[0].factor
    assert net(Tensor(1.0)).item() == 7
    twin = duplicate(net)
    twin[0].factor.set_data(1)
    assert (net(Tensor(1.0)).item(), twin(Tensor(1.0)).item()) == (7, 3)
    assert names(twin) == ["0.factor"]
    assert twin[1].training


def test_a_call_passes_keywords_and_writes_no_attribute():
    cell = Scale(2)
    before = dict(vars(cell))
    assert cell(Tensor(3.0), offset=4).item() == 10
    assert list(map(id, vars(cell).values())) == list(map(id, before.values()))


def test_repr():
    assert repr(Holder(body=nn.SequentialCell(nn.Dense(2, 3, activation="relu")))).splitlines() == [
        "Holder(",
        "  (body): SequentialCell(",
        "    (0): Dense(",
        "      in_channels=2, out_channels=3, has_bias=True",
        "      (activation): ReLU()",
        "    )",
        "  )",
        ")",
    ]


def test_compiled_code_follows_changes_to_a_sequence(mode):
    net = Holder(body=nn.SequentialCell([Scale(2), Scale(3)]))
    call = mode(lambda: net.body(Tensor(1.0)))
    assert call().item() == 10
    net.body.append(Scale(10))
    assert call().item() == 101
    net.body[-2] = Scale(0)
    assert call().item() == 11
    del net.body[1]
    assert call().item() == 31
    assert names(net) == ["body.0.factor", "body.1.factor"]


def test_slices_and_repeats(mode):
    twice = Scale(2)
    net = Holder(body=nn.SequentialCell({"a": twice, "b": twice, "c": Scale(3)}))
    assert mode(lambda x: net.body[:2](x) + net.body[2](x))(Tensor(1.0)).item() == 11
    assert names(net) == ["body.a.factor", "body.c.factor"]
    assert nn.SequentialCell()(5) == 5


def test_cell_list(mode):
    cells = nn.CellList([Scale(1)])
    cells += [Scale(3)]
    cells.insert(1, Scale(2))
    assert names(cells) == ["0.factor", "1.factor", "2.factor"]
    assert mode(lambda x: ms.ops.stack([cell(x) for cell in cells[1:]]))(Tensor(1.0)).tolist() == [3, 4]


def test_cell_dict(mode):
    cells = nn.CellDict([("a", Scale(1))])
    cells.update({"b": Scale(2)})
    cells["c"] = Scale(3)
    assert cells.pop("a").factor.item() == 1
    assert (list(cells), names(cells), "a" in cells) == (["b", "c"], ["b.factor", "c.factor"], False)
    assert mode(lambda x: sum(cell(x) for cell in cells.values()) * cells["b"](x))(Tensor(1.0)).item() == 21


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Cell()(), AttributeError, "'construct' is not defined"),
        (lambda: nn.Cell().to_float(ms.int32), ValueError, "dst_type"),
        (lambda: setattr(Scale(1), "factor", "two"), TypeError, "a Tensor or a number"),
        (lambda: Scale(1).insert_child_to_cell("a.b", Scale(1)), KeyError, "dot"),
        (lambda: Scale(1).insert_child_to_cell("factor", Scale(1)), KeyError, "taken"),
        (lambda: Scale(1).insert_param_to_cell("w", Tensor(1.0)), TypeError, "Parameter"),
        (lambda: nn.SequentialCell(nn.ReLU), TypeError, "must be a Cell"),
        (lambda: nn.SequentialCell(nn.ReLU())[1], IndexError, "out of range"),
        (lambda: nn.CellList(nn.ReLU()), TypeError, "list of cells"),
        (lambda: nn.CellDict({"keys": nn.ReLU()}), KeyError, "taken"),
        (lambda: nn.CellDict()["training"], KeyError, "no cell named"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_member_is_replaced_through_the_private_mappings(mode):
    net = nn.SequentialCell(nn.Dense(1, 1, 2.0, has_bias=False), nn.ReLU())
    run, x = mode(net), ms.Tensor([[-1.0]])
    assert run(x).item() == 0
    net._cells["1"] = nn.Identity()
    net.cell_list = list(net.cells())
    assert run(x).item() == -2
    net[0]._params["weight"] = ms.Parameter([[3.0]], "own")
    assert (run(x).item(), list(net.parameters_dict())) == (-3, ["own"])


def test_appended_cells_are_named_as_in_mindspores_checkpoints():
    def names(*before):
        cells = nn.CellList()
        for _ in range(2):
            cells.append(nn.SequentialCell(*before, nn.Dense(1, 1, has_bias=False)))
        return list(cells.parameters_dict())

    assert names(nn.ReLU()) == ["0.1.weight", "1.1.weight"]
    assert names() == ["0.0.weight", "0.1.0.weight"]
