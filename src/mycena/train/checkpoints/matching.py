"""Putting saved values into a network."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from mycena import log
from mycena.common import modes
from mycena.common.errors import bad_call
from mycena.common.tensor import Tensor
from mycena.nn.cell import Cell
from mycena.nn.state import assign_all

__all__ = ["load_param_into_net"]

_NAME = "load_param_into_net"


def stored_tensors(net: Cell) -> dict[str, Tensor]:
    """What a checkpoint of `net` holds: its parameters by their names, and its persistent buffers."""
    return {**net._persistent_buffers(), **net.parameters_dict()}


def _best_prefix(missing: Collection[str], saved: Collection[str], matched: Mapping[str, str]) -> str | None:
    """The prefix under which most of the missing names were saved.

    Not one that also leads to a name already matched: that marks a second copy of the network, such as an
    optimiser's moments. One that does not end with a dot may be chance, unless it explains every name.
    """
    counts: dict[str, int] = {}
    lengths, used = sorted(set(map(len, missing))), set(matched.values())
    for key in saved:
        for length in lengths if key not in used else ():
            if length < len(key) and key[-length:] in missing:
                counts[key[:-length]] = counts.get(key[:-length], 0) + 1
    for prefix in sorted(counts, key=lambda prefix: (-counts[prefix], len(prefix))):
        is_copy = any(prefix + name in saved for name in matched)
        if not is_copy and (prefix.endswith(".") or (not matched and counts[prefix] == len(missing))):
            return prefix
    return None


def _with_prefixes(
    names: Collection[str], saved: Collection[str], exact: Mapping[str, str]
) -> dict[str, str]:
    matched = dict(exact)
    while (prefix := _best_prefix(missing := set(names) - set(matched), saved, matched)) is not None:
        log.warning("Loading parameters that were saved with the prefix %r.", prefix)
        unused = set(saved) - set(matched.values())
        matched |= {name: prefix + name for name in missing if prefix + name in unused}
    return matched


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False, remove_redundancy: bool = False
) -> tuple[list[str], list[str]]:
    """Copy saved values into the parameters of the same names. If any does not fit, none is changed.

    Args:
        net: A cell.
        parameter_dict: Tensors by name, as from `load_checkpoint`.
        strict_load: Unless set, saved names may have a prefix, and floats or integers another width.
        remove_redundancy: Changes nothing, since one process holds every parameter.

    Returns:
        The names of the parameters that got no value, and the saved names that no parameter has.
    """
    modes.refuse_in_capture("A checkpoint is being loaded, which a graph cannot do.")
    if not isinstance(net, Cell) or not isinstance(parameter_dict, Mapping):
        found = f"{type(net).__name__} and {type(parameter_dict).__name__}"
        raise bad_call(TypeError, _NAME, f"expected a Cell and a dict, but got {found}.")
    for key, value in parameter_dict.items():
        if not isinstance(key, str) or not isinstance(value, Tensor | str):
            message = f"expected names and Parameters, but {key!r} is a {type(value).__name__}."
            raise bad_call(TypeError, _NAME, message)
    targets = stored_tensors(net)
    matched = {name: name for name in targets if name in parameter_dict}
    if not strict_load:
        matched = _with_prefixes(targets, parameter_dict, matched)
    assign_all(
        _NAME, {name: (targets[name], parameter_dict[key]) for name, key in matched.items()}, strict_load
    )
    missing = [name for name in targets if name not in matched]
    if missing:
        shown = ", ".join(missing[:10]) + ", ..." * (len(missing) > 10)
        log.warning("%d of the network's parameters are not in the checkpoint: %s", len(missing), shown)
    return missing, [key for key in parameter_dict if key not in targets]
