"""MindSpore puts these names on `ops`, which lies below and cannot import them."""

from mycena import ops
from mycena.custom import registry
from mycena.custom.kernels import kernel
from mycena.custom.operators import Custom, PyFunc

_FROM_REGISTRY = (
    "AkgAscendRegOp", "AkgCpuRegOp", "AkgGpuRegOp", "CustomRegOp", "DataType", "custom_info_register",
    "op_info_register",
)  # fmt: skip


def attach() -> None:
    vars(ops).update({name: getattr(registry, name) for name in _FROM_REGISTRY})
    vars(ops).update(Custom=Custom, PyFunc=PyFunc, kernel=kernel, ms_kernel=kernel, ms_hybrid=kernel)
