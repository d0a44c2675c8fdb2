"""Ways to run eager code other than the default, which queues only large operators and fuses late."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import mycena as ms
from mycena.common import sequences
from mycena.common.dispatch import Definition
from mycena.common.eager import Entry
from mycena.runtime.placement import selection

WAYS = ["default", "blocking", "queued", "fused"]


@contextmanager
def running(way):
    """`queued` makes every operator wait, and `fused` also compiles each sequence when it is first seen."""
    ms.runtime.synchronize()
    with ExitStack() as stack:
        if way == "blocking":
            stack.enter_context(mock.patch.object(selection, "blocking", True))
        if way in ("queued", "fused"):
            never = property(lambda entry: False, lambda entry, value: vars(entry).update(is_tiny=value))
            stack.enter_context(mock.patch.object(Entry, "is_tiny", never, create=True))
            stack.enter_context(mock.patch.object(Definition, "of", Definition.__call__))
        if way == "fused":
            stack.enter_context(mock.patch.object(sequences.memory, "has_earned_fusion", lambda _: True))
        yield
        ms.runtime.synchronize()
