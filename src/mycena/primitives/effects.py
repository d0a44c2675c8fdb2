"""Primitives that read or change state, and the call back into Python.

Capture threads a token through effects: `Load(reference, state)` reads, `Assign(reference, value, state)`
writes, and `UpdateState(state, result)` gives the token for what comes after. `passes.state` then turns
them into plain values.
"""

from __future__ import annotations

from collections.abc import Sequence

from mycena.ir.graph import STATE, Attributes, Operator, TensorType
from mycena.primitives.base import Primitive, require


def _assign_type(reference: TensorType, value: TensorType, state: TensorType) -> TensorType:
    require(reference[:2] == value[:2], "a {} cannot be stored in a {}.", value, reference)
    return reference


initial_state = Primitive("InitialState", lambda: STATE)
load = Primitive("Load", lambda reference, state: reference)
assign = Primitive("Assign", _assign_type)
update_state = Primitive("UpdateState", lambda state, *results: STATE)


class HostCall(Operator):
    """Calls the attribute `function` on NumPy arrays, for results of the types in the attribute `results`.

    It splits a compiled program into native segments. Host calls run in program order, once each.
    """

    name = "host_call"
    has_effect = is_opaque = True

    def infer(self, types: Sequence[TensorType], attributes: Attributes) -> tuple[TensorType, ...]:
        return tuple(attributes["results"])


class ArrayCall(HostCall):
    """A host call whose results depend on its operands alone, so that it can be merged or dropped.

    Its function treats extra leading axes as a batch. Weak scalars among the operands never have those.
    """

    name = "array_call"
    has_effect = False


host_call, array_call = HostCall(), ArrayCall()
