"""Operators that combine the tensors of a group of processes. The group has one member, so each is a copy."""

from __future__ import annotations

from typing import Any

from mycena.common.dispatch import as_tensor
from mycena.common.trees import map_leaves
from mycena.ops import core
from mycena.ops.classes.base import Primitive
from mycena.parallel import only_one_process, require_alone

__all__ = ["AllGather", "AllReduce", "Broadcast", "ReduceOp", "ReduceScatter"]

_WORLD = "mccl_world_group"


class ReduceOp:
    """How `AllReduce` and `ReduceScatter` combine."""

    SUM, MAX, MIN, PROD = "sum", "max", "min", "prod"


class _Collective(Primitive):
    def _join(self, **settings: Any) -> None:
        self._configure(**settings)
        require_alone(self.name)

    def __call__(self, input_x: Any) -> Any:
        return map_leaves(lambda x: core.copy(as_tensor(x, self.name)), input_x)


class AllReduce(_Collective):
    def __init__(self, op: str = ReduceOp.SUM, group: str = _WORLD) -> None:
        self._join(op=op, group=group)
        if op not in (ReduceOp.SUM, ReduceOp.MAX, ReduceOp.MIN, ReduceOp.PROD):
            raise self._refusal(f"'op' must be one of ReduceOp's, but got {op!r}.")


class ReduceScatter(AllReduce):
    pass


class AllGather(_Collective):
    def __init__(self, group: str = _WORLD) -> None:
        self._join(group=group)


class Broadcast(_Collective):
    def __init__(self, root_rank: int, group: str = _WORLD) -> None:
        self._join(root_rank=root_rank, group=group)
        if root_rank != 0:
            raise only_one_process(self.name, f"'root_rank' is {root_rank!r}")
