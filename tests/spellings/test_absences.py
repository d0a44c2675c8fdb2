import pytest

import mycena as ms
from mycena import mint, ops


@pytest.mark.parametrize("module", [ms, ms.nn, ops, ms.numpy, mint, mint.linalg])
def test_a_missing_name_is_said_to_be_missing(module):
    with pytest.raises(AttributeError, match=r"'absent': Mycena does not provide it\.$"):
        module.absent  # noqa: B018


def test_a_substitute_is_named():
    with pytest.raises(AttributeError, match=r"Use ops\.Custom instead"):
        ops.CustomOpBuilder  # noqa: B018


def test_a_missing_method_is_said_to_be_missing():
    with pytest.raises(
        AttributeError, match=r"'Tensor' object .* Mycena does not provide it\. Use Tensor\.asnumpy"
    ):
        ops.ones(1).storage()


def test_the_internal_names_of_mint():
    assert ops.function.math_func.amax_ext is mint.amax
    assert ops.auto_generate.select_ext_view is mint.select
    assert not hasattr(ops, "absent_ext")
