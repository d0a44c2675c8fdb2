"""From a seed to a program."""

import random
import re

import numpy as np
from programs.flow import FlowWriter
from programs.program import Program
from programs.straight import Writer


def generate(seed):
    """Even seeds give straight-line programs, and odd ones control flow."""
    has_flow = seed % 2 == 1
    chooser = random.Random(f"settings {seed}")
    order = chooser.choices((0, 1, 2), (65, 29, 6))[0]
    large = chooser.random() < 0.1
    most_elements = 60_000 if large else chooser.choice((200, 2500))
    writer = (FlowWriter if has_flow else Writer)(seed, differentiable=order > 0, most_elements=most_elements)
    with np.errstate(all="ignore"):
        writer.program(chooser.randint(1, 4) if has_flow else chooser.randint(2, 5 if order else 10))
    body = "\n".join(writer.lines)
    jit_inside = order > 0 and chooser.random() < 0.25
    return Program(
        seed,
        body,
        {name: input for name, input in writer.inputs.items() if re.search(rf"\b{name}\b", body)},
        order,
        # `jit` refuses to assign a weight that is being differentiated under a tensor's condition.
        by_parameters=order == 1 and not (has_flow and writer.has_effects),
        jit_inside=jit_inside,
        may_be_refused=has_flow and writer.shares_freely,
        forced_tiles=not (large or jit_inside) and chooser.random() < 0.5,
        instructions="" if jit_inside else chooser.choice(("", "", "", "", "avx2", "sse2")),
    )
