"""Plans, and what each operation on a dataset does to one."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mycena.dataset import config
from mycena.dataset.pipeline import stages, streams
from mycena.dataset.pipeline.blocks import PadInfo
from mycena.dataset.pipeline.context import Context
from mycena.dataset.pipeline.execution import Computed
from mycena.dataset.pipeline.stacking import Stack
from mycena.dataset.pipeline.stages import Stage
from mycena.dataset.pipeline.steps import (
    Apply,
    Filter,
    OnBatch,
    OnColumn,
    Parallelism,
    PipelineError,
    Rename,
    Step,
    Tolerate,
)
from mycena.dataset.samplers import BuiltinSampler
from mycena.dataset.transforms.base import is_builtin, is_one_to_one, name_of


@dataclass(frozen=True)
class Plan:
    """A stage, and the steps that are still to be done to its rows."""

    context: Context
    stage: Stage
    names: tuple[str, ...]
    steps: tuple[Step, ...] = ()
    reorderings: int = 0
    buffer_size: int = 0
    """The largest shuffle buffer that has to fill before a row comes out."""
    history: Mapping[str, Counter[str]] = field(default_factory=dict)
    """By column, how often each transform has been applied to it or to a column of the same origin."""

    def then(self, *steps: Step) -> Plan:
        return replace(self, steps=(*self.steps, *steps))

    def computed(self) -> Stage:
        return Computed(self.context, self.stage, self.steps) if self.steps else self.stage

    def restarted(self, stage: Stage) -> Plan:
        """A plan for a stage that was built on `computed`."""
        return replace(self, stage=stage, steps=())

    def require(self, operation: str, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.names:
                raise PipelineError(f"For '{operation}', there is no column '{name}' in {list(self.names)}.")

    def named(self, operation: str, names: Sequence[str]) -> Plan:
        if len(set(names)) < len(names):
            raise PipelineError(f"For '{operation}', two of the columns {list(names)} have one name.")
        return replace(self, names=tuple(names))

    def replacing(self, operation: str, inputs: Sequence[str], outputs: Sequence[str]) -> Plan:
        """Outputs take their inputs' places if they are as many, and otherwise come first."""
        self.require(operation, inputs)
        if len(inputs) == len(outputs):
            new = dict(zip(inputs, outputs))
            return self.named(operation, [new.get(name, name) for name in self.names])
        return self.named(operation, [*outputs, *(name for name in self.names if name not in inputs)])


def _map_steps(
    plan: Plan,
    operations: Sequence[Callable[..., Any]],
    inputs: Sequence[str],
    outputs: Sequence[str],
    parallelism: Parallelism,
    history: Counter[str],
) -> list[Step]:
    """Built-in transforms at either end get a step each, so that they can be optimised and run on threads."""

    def common(group: Sequence[Callable[..., Any]]) -> dict[str, Any]:
        names, is_python = ", ".join(map(name_of, group)), not all(map(is_builtin, group))
        history[names] += 1
        salt = plan.context.salt(None if is_python else f"{names} {history[names]}")
        return {"label": f"map({names})", "salt": salt, "is_python": is_python, "parallelism": parallelism}

    def on_column(column: str, group: Sequence[Any]) -> list[Any]:
        return [OnColumn(transform=each, column=column, is_last=False, **common([each])) for each in group]

    head = list(itertools.takewhile(is_one_to_one, operations)) if len(inputs) == 1 else []
    rest = operations[len(head) :]
    tail = list(itertools.takewhile(is_one_to_one, rest[::-1]))[::-1] if len(outputs) == 1 else []
    middle = rest[: len(rest) - len(tail)]
    steps = on_column(inputs[0], head)
    if middle or list(inputs) != list(outputs):
        steps.append(
            Apply(operations=middle, inputs=inputs, outputs=outputs, is_last=False, **common(middle))
        )
    steps += on_column(outputs[0], tail)
    steps[-1].is_last = True
    return steps


def mapped(
    plan: Plan,
    operations: Sequence[Callable[..., Any]],
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    parallelism: Parallelism,
) -> Plan:
    inputs = inputs or plan.names[:1]
    outputs = outputs or inputs
    history = plan.history.get(inputs[0], Counter())
    plan = plan.replacing("map", inputs, outputs)
    plan = replace(plan, history={**plan.history, **dict.fromkeys(outputs, history)})
    steps = _map_steps(plan, operations, inputs, outputs, parallelism, history)
    mode = config.get_error_samples_mode()
    if mode == config.ErrorSamplesMode.RETURN:
        return plan.then(*steps)
    label, is_python = f"map({', '.join(map(name_of, operations))})", any(step.is_python for step in steps)
    plan = plan.then(Tolerate(label=label, steps=steps, is_python=is_python, parallelism=parallelism))
    return plan.restarted(streams.Thinned(plan.computed(), refills=mode == config.ErrorSamplesMode.REPLACE))


def announced(plan: Plan, callbacks: Sequence[Any], progress: Callable[..., object]) -> Plan:
    plan.context.in_lockstep = True
    return plan.restarted(streams.Announced(plan.computed(), callbacks, progress))


def filtered(
    plan: Plan, predicate: Callable[..., Any], inputs: Sequence[str] | None, workers: int | None
) -> Plan:
    plan.require("filter", inputs or ())
    step = Filter(
        label=f"filter({name_of(predicate)})",
        salt=plan.context.salt(),
        is_python=True,
        parallelism=Parallelism(workers),
        predicate=predicate,
        inputs=inputs or plan.names,
    )
    return plan.restarted(streams.Thinned(plan.then(step).computed()))


def projected(plan: Plan, names: Sequence[str]) -> Plan:
    plan.require("project", names)
    return plan.named("project", names).then(Rename(label="project", names={name: name for name in names}))


def renamed(plan: Plan, inputs: Sequence[str], outputs: Sequence[str]) -> Plan:
    result = plan.replacing("rename", inputs, outputs)
    names = dict(zip(plan.names, result.names))
    history = {names[old]: uses for old, uses in plan.history.items() if old in names}
    return replace(result, history=history).then(Rename(label="rename", names=names))


def sliced(plan: Plan, first: int, length: int | None) -> Plan:
    inner = plan.stage
    if not inner.is_indexed:
        return replace(plan, stage=streams.Sliced(inner, first, length))
    size = len(range(inner.size)[first:][:length])
    return replace(
        plan,
        stage=stages.Reindexed(inner, size, lambda rows: rows // size * inner.size + rows % size + first),
    )


def repeated(plan: Plan, times: int | None) -> Plan:
    if not plan.stage.is_indexed or times is None:
        return replace(plan, stage=streams.Repeated(plan.stage, times))
    # Rows are numbered on through the laps, so only the length of a lap changes.
    return replace(plan, stage=stages.Reindexed(plan.stage, plan.stage.size * times, lambda rows: rows))


def shuffled(plan: Plan, buffer_size: int) -> Plan:
    inner, orders = plan.stage, plan.context.orders(plan.reorderings)
    plan = replace(plan, reorderings=plan.reorderings + 1)
    if not inner.is_indexed:
        stream = streams.Shuffled(inner, buffer_size, orders)
        return replace(plan, stage=stream, buffer_size=max(plan.buffer_size, buffer_size))

    def order(lap: int) -> np.ndarray:
        return stages.buffer_order(inner.size, buffer_size, orders(lap))

    return replace(plan, stage=stages.Reordered(inner, inner.size, order, repeats=False))


def sampled(
    plan: Plan, sampler: BuiltinSampler, labels: np.ndarray | None = None, known_count: int | None = None
) -> Plan:
    inner, orders = plan.stage, plan.context.orders(plan.reorderings)
    count = inner.size if inner.is_indexed else known_count or inner.count()

    def order(lap: int) -> np.ndarray:
        return sampler._indices(count, orders(lap), labels)

    size = sampler._size(count, labels)
    stage = (
        stages.Reordered(inner, size, order, repeats=True)
        if inner.is_indexed
        else streams.Picked(inner, order)
    )
    return replace(plan, stage=stage, reorderings=plan.reorderings + 1)


def grouped(
    plan: Plan,
    batch_size: int | Callable[[int], int],
    drop_remainder: bool,
    note: Callable[[int], object] | None = None,
) -> Plan:
    """Batches that `stacked` is yet to make rows of."""
    if plan.stage.is_grouped:
        plan = plan.restarted(plan.computed())
    if plan.stage.is_indexed and isinstance(batch_size, int):
        return replace(plan, stage=stages.Batched(plan.stage, batch_size, drop_remainder, note))
    return replace(plan, stage=streams.Regrouped(plan.stage, batch_size, drop_remainder, note))


def on_batches(
    plan: Plan,
    label: str,
    function: Callable[..., Any],
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    parallelism: Parallelism,
) -> Plan:
    inputs = inputs or plan.names
    outputs = outputs or inputs
    step = OnBatch(
        label=f"{label}({name_of(function)})",
        salt=plan.context.salt(),
        is_python=True,
        parallelism=parallelism,
        function=function,
        inputs=inputs,
        outputs=outputs,
    )
    return plan.replacing(label, inputs, outputs).then(step)


def stacked(plan: Plan, label: str, pad_info: PadInfo | None = None, workers: int | None = None) -> Plan:
    plan.require(label, list(pad_info or ()))
    return plan.then(Stack(label=label, pad_info=pad_info, parallelism=Parallelism(workers)))


def bucketed(plan: Plan, names: Sequence[str], pad_info: PadInfo, *settings: Any) -> Plan:
    plan.require("bucket_batch_by_length", names)
    plan = plan.restarted(streams.Bucketed(plan.computed(), names, *settings))
    return stacked(plan, "bucket_batch_by_length", pad_info)


def _combined(plans: Sequence[Plan], indexed: Callable[..., Stage], streamed: Callable[..., Stage]) -> Plan:
    parts = [plan.computed() for plan in plans]
    return replace(
        plans[0].restarted((indexed if all(part.is_indexed for part in parts) else streamed)(parts)),
        reorderings=max(plan.reorderings for plan in plans),
        buffer_size=max(plan.buffer_size for plan in plans),
        history={name: uses for plan in plans for name, uses in plan.history.items()},
    )


def zipped(*plans: Plan) -> Plan:
    names = [name for plan in plans for name in plan.names]
    return _combined(plans, stages.Zipped, streams.InStep).named("zip", names)


def concatenated(*plans: Plan) -> Plan:
    for plan in plans:
        if set(plan.names) != set(plans[0].names):
            raise PipelineError(f"For 'concat', the columns {plans[0].names} and {plan.names} differ.")
    return _combined(plans, stages.Concatenated, streams.InTurn)
