"""Which optimisations run. None of them changes a result beyond the order of a sum."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from mycena.ir.graph import Node

PASSES = {
    "cluster": "compute an operator inside the loops of the one that reads it",
    "loop_merge": "give nests that cover the same points one loop, with several outputs",
    "in_place": "write updated tensors directly, and not by a copy at the end",
    "recompute": "compute a cheap value again instead of storing it",
    "stitch": "take a tile through several nests while it is in cache",
    "parallel": "run independent kernels as one",
}


@dataclass(frozen=True)
class Names:
    """A set of operators, as `canonical` spells them: `only` these if given, and never `excluded`."""

    only: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()

    def __contains__(self, name: str) -> bool:
        return (self.only is None or canonical(name) in self.only) and canonical(name) not in self.excluded


def canonical(name: str) -> str:
    """One spelling for `LayerNorm` and `layer_norm`."""
    return name.replace("_", "").lower()


@dataclass(frozen=True)
class Options:
    passes: frozenset[str] = frozenset(PASSES)
    expanded: Names = Names()
    """The user's operators whose insides may fuse with their neighbours. Any other has kernels of its own."""
    clustered: Names = Names()
    """The primitives that may fuse with others."""

    def island(self, node: Node) -> Hashable:
        """Primitives fuse only with those for which this is equal."""
        if self.clustered != Names() and node.operator.name not in self.clustered:
            return node
        origin = node.origin or node
        apart = "cluster" not in self.passes or (
            self.expanded != Names() and origin.operator.name not in self.expanded
        )
        return origin if apart else None


DEFAULT = Options()
