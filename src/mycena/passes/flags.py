"""`graph_kernel_flags`: from text such as `--opt_level=2 --disable_pass=stitch` to `Options`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mycena.passes import spellings
from mycena.passes.options import PASSES, Names, Options

Complain = Callable[[str], None]

_ADDED_AT_LEVEL = ((), ("cluster", "loop_merge", "in_place"), ("recompute",), ("stitch", "parallel"))
_HIGHEST_LEVEL = len(_ADDED_AT_LEVEL) - 1
_SWITCHES = {f"enable_{name}_fusion": name for name in ("recompute", "stitch", "parallel")}
_TRUTHS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_IMPLICIT = frozenset({"broadcast", "full", "reshape"})
"""Primitives that operators use unasked, for numbers and unequal shapes. No list need mention them."""


def _truth(text: str | None, complain: Complain) -> bool:
    if text is not None and text.lower() not in _TRUTHS:
        raise ValueError(f"its value must be one of {', '.join(_TRUTHS)}")
    return text is None or _TRUTHS[text.lower()]


def _level(text: str | None, complain: Complain) -> int:
    if text is None or not text.isdecimal():
        raise ValueError(f"its value must be from 0 to {_HIGHEST_LEVEL}")
    if int(text) > _HIGHEST_LEVEL:
        complain(f"is taken as {_HIGHEST_LEVEL}, the highest level")
    return min(int(text), _HIGHEST_LEVEL)


def _listed(text: str | None) -> list[str]:
    names = [name for name in (text or "").split(",") if name]
    if not names:
        raise ValueError("its value must be a list of names with commas between")
    return names


def _passes(text: str | None, complain: Complain) -> frozenset[str]:
    names = _listed(text)
    for name in names:
        if name not in PASSES:
            complain(f"names '{name}', which is not a pass. They are: {', '.join(PASSES)}")
    return frozenset(names).intersection(PASSES)


def _operators(text: str | None, complain: Complain) -> list[frozenset[str]]:
    """For each name in the list, the operators that it stands for."""
    names, existing = _listed(text), spellings.existing()
    for name in names:
        if existing.isdisjoint(spellings.meanings(name)):
            complain(f"names '{name}', which is not an operator")
    return [spellings.meanings(name) for name in names]


def _primitives(text: str | None, complain: Complain) -> list[frozenset[str]]:
    for name in _listed(text):
        if spellings.PRIMITIVES.isdisjoint(spellings.meanings(name)):
            complain(f"names '{name}', which is not a primitive operator")
    return [spellings.meanings(name) for name in _listed(text)]


_READERS: dict[str, Callable[[str | None, Complain], Any]] = {
    "opt_level": _level,
    "enable_expand_ops": _operators,
    "disable_expand_ops": _operators,
    "enable_expand_ops_only": _operators,
    "enable_cluster_ops": _operators,
    "disable_cluster_ops": _operators,
    "enable_cluster_ops_only": _primitives,
    "enable_pass": _passes,
    "disable_pass": _passes,
    **dict.fromkeys([*_SWITCHES, "dump_as_text"], _truth),
}


def parse_flags(text: str) -> tuple[dict[str, Any], list[str]]:
    """The flags that could be read, by name, and a sentence about each fault."""
    flags: dict[str, Any] = {}
    faults: list[str] = []
    seen = set()
    for word in text.split():
        name, equals, value = word.removeprefix("--").partition("=")

        def complain(fault: str, word: str = word) -> None:
            faults.append(f"'{word}' {fault}.")

        if not word.startswith("--") or not name:
            complain("is ignored: a flag is written as --name or --name=value")
        elif name not in _READERS:
            complain(f"is ignored: there is no such flag. They are: {', '.join(_READERS)}")
        elif name in seen:
            complain("is ignored: the flag was given before")
        else:
            seen.add(name)
            try:
                flags[name] = _READERS[name](value if equals else None, complain)
            except ValueError as error:
                complain(f"is ignored: {error}")
    return flags, faults


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)


def options_from(flags: Mapping[str, Any], fusion: bool) -> Options:
    """`fusion` is what the switches say. It decides the level only if the flags give none."""
    level = flags.get("opt_level", _HIGHEST_LEVEL if fusion else 0)
    passes = {name for added in _ADDED_AT_LEVEL[: level + 1] for name in added}
    for switch, name in _SWITCHES.items():
        if switch in flags:
            passes = passes | {name} if flags[switch] else passes - {name}
    passes = passes.union(flags.get("enable_pass", ())).difference(flags.get("disable_pass", ()))

    # Both default lists hold every operator, so `enable_*_ops` has nothing to add.
    if "enable_cluster_ops_only" in flags:
        clustered, apart = Names(only=_union(flags["enable_cluster_ops_only"]) | _IMPLICIT), []
    else:
        disabled = flags.get("disable_cluster_ops", ())
        clustered = Names(excluded=_union(disabled) & spellings.PRIMITIVES)
        # An operator that is not a primitive stays out of clusters by not being expanded into them.
        apart = [names for names in disabled if spellings.PRIMITIVES.isdisjoint(names)]
    if "enable_expand_ops_only" in flags:
        # The list is about compound operators: those that are primitives have nothing to expand.
        expanded = Names(_union(flags["enable_expand_ops_only"]) | spellings.BASIC, _union(apart))
    else:
        expanded = Names(excluded=_union([*flags.get("disable_expand_ops", ()), *apart]))
    return Options(frozenset(passes), expanded, clustered)
