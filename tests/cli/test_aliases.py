"""Module aliases, tried on a small package with a table of its own."""

import importlib.util
import sys
from functools import reduce
from importlib import import_module

import pytest

from mycena.aliases import MODULE_PATHS, Aliases

FILES = {
    "toy/__init__.py": """
        from toy import cell, ops
        from toy.ops import scale

        def __getattr__(name):
            if name == "computed":
                return 42
            raise AttributeError(name)
    """,
    "toy/cell.py": "",
    "toy/ops/__init__.py": "from toy.ops.scale import scale",
    "toy/ops/scale.py": "def scale(): pass",
    "toy/ops/real.py": "",
    "toy/data/__init__.py": "from toy.data.load import load",
    "toy/data/load.py": "def load(): pass",
}
PATHS = {
    "ops.operations.math_ops": "toy.ops",
    "ops.operations": "toy.ops",
    "ops.real": "toy.cell",
    "scale": "toy.ops.scale",
    "cell.base": "toy.cell",
    "dataset": "toy.data",
    "data.engine": "toy.data",
    "ops.api": "toy",
    "data": "toy.data",
}


@pytest.fixture
def toy(write, tmp_path, monkeypatch):
    write(FILES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    package = import_module("toy")
    aliases = Aliases("toy", PATHS)
    aliases.install()
    sys.modules["other"] = aliases.answer_to("other")
    yield package
    for name in [name for name in sys.modules if name.partition(".")[0] in ("toy", "other")]:
        del sys.modules[name]


@pytest.fixture(params=["toy", "other"])
def root(request, toy):
    return request.param


@pytest.mark.parametrize("path", sorted(PATHS.keys() - {"ops.real"}))
def test_alias_is_the_real_module_undamaged(root, path):
    module = import_module(f"{root}.{path}")
    assert module is sys.modules[PATHS[path]]
    assert module.__name__ == module.__spec__.name == PATHS[path]
    assert module.__spec__.loader is module.__loader__


def test_import_statements(root, toy):
    names = {}
    exec(f"import {root}.ops.operations.math_ops as A\nfrom {root}.ops import operations as B", names)
    assert names["A"] is names["B"] is toy.ops


def test_attributes_need_no_import(toy):
    assert toy.ops.operations.math_ops is toy.ops
    assert toy.ops.api is toy


def test_target_is_loaded_on_first_access(toy):
    assert "toy.data" not in sys.modules
    assert toy.dataset is sys.modules["toy.data"]
    assert toy.dataset.engine is toy.data
    assert toy.computed == 42
    assert not hasattr(toy, "absent")


def test_real_package_is_loaded_on_first_access(toy):
    assert "toy.data" not in sys.modules
    assert toy.data is sys.modules["toy.data"]


def test_functions_named_like_modules_survive(root, toy):
    for path in ["scale", "ops.scale", "data.load"]:
        import_module(f"{root}.{path}")
    assert callable(toy.scale) and callable(toy.ops.scale) and callable(toy.data.load)


def test_real_module_wins(root, toy):
    assert import_module(f"{root}.ops.real").__name__ == "toy.ops.real"
    assert toy.ops.real is sys.modules["toy.ops.real"]


@pytest.mark.parametrize("path", ["absent", "ops.absent", "ops.operations.absent", "ops.operations.scale"])
def test_missing_module_is_named(root, path):
    with pytest.raises(ModuleNotFoundError, match="Mycena does not provide it") as error:
        import_module(f"{root}.{path}")
    assert error.value.name == f"{root}.{path}"


def test_probing_finds_without_loading(root):
    assert importlib.util.find_spec(f"{root}.absent") is None
    assert importlib.util.find_spec(f"{root}.dataset") is not None
    assert importlib.util.find_spec(f"{root}.data").submodule_search_locations
    assert "toy.data" not in sys.modules


def test_every_path_in_mycenas_table_resolves():
    package = import_module("mycena")
    for path in MODULE_PATHS:
        assert import_module(f"mycena.{path}") is reduce(getattr, path.split("."), package), path
