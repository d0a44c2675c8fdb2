"""`Optimizer`: groups of parameters, their rates and decays, and how an update is applied.

Everything that changes from step to step is a tensor, so a whole step compiles into one program. A built-in
optimiser is one `update_rule`, which is a single kernel for each parameter.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mycena.common import modes
from mycena.common.dispatch import Definition, composite
from mycena.common.parameter import Parameter, ParameterTuple
from mycena.common.tensor import Tensor
from mycena.ir.dtypes import widened
from mycena.nn.arguments import number, refusal
from mycena.nn.cell import Cell
from mycena.nn.layer.containers import CellList
from mycena.nn.optim.rates import ConstantRate, as_rate
from mycena.ops import core
from mycena.ops.mutation import overwrite

__all__ = ["Optimizer"]

_GROUP_KEYS = ("params", "lr", "weight_decay", "grad_centralization")


def update_rule(formula: Callable[..., tuple[Tensor, ...]]) -> Definition:
    """A composite of `formula(weight, gradient, rate, *state, *scalars)`, giving the new weight and state.

    The composite takes the weight decay and the reciprocal of the loss scale ahead of `rate`, and folds them
    into the gradient. With `decoupled`, the decay shrinks the weight instead.
    """

    @functools.wraps(formula)
    def body(*operands: Tensor, decayed: bool, scaled: bool, decoupled: bool, **options: Any) -> Any:
        wide = widened(operands[0].dtype)
        weight, gradient, decay, scale, rate, *others = (core.converted(each, wide) for each in operands)
        if decayed and not decoupled:
            gradient = gradient + decay * weight
        new_weight, *state = formula(
            weight, gradient * scale if scaled else gradient, rate, *others, **options
        )
        if decayed and decoupled:
            new_weight = new_weight - (rate * decay) * weight
        olds = operands[0], *operands[5:]
        return tuple(core.converted(new, old.dtype) for new, old in zip((new_weight, *state), olds))

    definition = composite(body)
    definition.differentiable = False
    return definition


def scalar(value: float) -> Tensor:
    return Tensor(np.array(value, np.float32))


class Optimizer(Cell):
    """The base of optimisers. Calling one with a gradient for each of `parameters` takes a step.

    A subclass's `construct` can use `decay_weight`, `scale_grad` and `get_lr`, and counts the step with
    `self.assignadd(self.global_step, self.global_step_increase_tensor)`.

    Args:
        learning_rate: A number, a list with a rate for each step, or a cell from `global_step` to the rate.
        parameters: Parameters, or groups of them: dicts of 'params' and optionally their own 'lr' and
            'weight_decay'. A dict of 'order_params' alone gives the order in which gradients come.
        weight_decay: A number, or a cell as for the rate. Outside groups, it skips parameters that have
            'gamma' or 'beta' in their name.
        loss_scale: What gradients are divided by.
    """

    def __init__(
        self, learning_rate: Any, parameters: Iterable[Any], weight_decay: Any = 0.0, loss_scale: float = 1.0
    ) -> None:
        super().__init__(auto_prefix=False)
        given = self._listed(parameters)
        self.loss_scale = number(self, "loss_scale", loss_scale, "(0, inf)")
        self.reciprocal_scale = scalar(1 / self.loss_scale)
        self.need_scale = self.loss_scale != 1
        self.global_step = Parameter(np.zeros(1, np.int32), "global_step")
        self.global_step_increase_tensor = Tensor(np.ones(1, np.int32))
        self._no_decay = scalar(0)
        self.is_group = isinstance(given[0], Mapping)
        self.is_group_lr = self.is_group and any(
            "lr" in group for group in given if isinstance(group, Mapping)
        )

        rate, decay = as_rate(self, learning_rate, "learning_rate"), self._as_decay(weight_decay)
        self.learning_rate: Any = rate
        self.weight_decay: Any = decay
        self.dynamic_lr = isinstance(rate, Cell)
        if self.is_group:
            given = self._read_groups(given, rate, decay)
        self.parameters = self._parameters = ParameterTuple(given)
        self.param_length = len(given)
        if len(set(map(id, given))) < len(given):
            raise refusal(self, "a parameter is given twice, and would be updated twice in each step.")
        for parameter in given:
            if not parameter.dtype.is_float:
                raise refusal(self, f"'{parameter.name}' is {parameter.dtype}, not a float.", TypeError)
        self.decay_flags = tuple(
            self.is_group or not ("gamma" in parameter.name or "beta" in parameter.name)
            for parameter in given
        )

    def _listed(self, parameters: Any) -> list[Any]:
        if not isinstance(parameters, Iterable) or isinstance(parameters, Tensor | Mapping | str):
            raise refusal(
                self, f"expected a list of parameters, but got {type(parameters).__name__}.", TypeError
            )
        listed = list(parameters)
        if not listed:
            raise refusal(self, "the list of parameters is empty.")
        return listed

    def _as_decay(self, decay: Any) -> Tensor | Cell:
        if isinstance(decay, Cell):
            return decay
        # It is added to gradients that are still scaled.
        return scalar(decay * self.loss_scale) if number(self, "weight_decay", decay) else self._no_decay

    def _read_groups(
        self, groups: list[Any], rate: Parameter | Cell, decay: Tensor | Cell
    ) -> list[Parameter]:
        """Set a rate and a decay for each parameter, and return the parameters."""
        rows: list[tuple[Parameter, Any, Any]] = []
        order = None
        for index, group in enumerate(groups):
            if isinstance(group, Mapping) and group.keys() == {"order_params"}:
                order = {id(each): place for place, each in enumerate(self._listed(group["order_params"]))}
                continue
            if not isinstance(group, Mapping) or "params" not in group or group.keys() - _GROUP_KEYS:
                found = list(group) if isinstance(group, Mapping) else type(group).__name__
                message = f"a group must be a dict with 'params' and only {_GROUP_KEYS}, but got {found}."
                raise refusal(self, message, KeyError)
            if group.get("grad_centralization"):
                raise refusal(self, "'grad_centralization' is not supported.", NotImplementedError)
            own_rate = as_rate(self, group["lr"], f"learning_rate_group_{index}") if "lr" in group else rate
            own_decay = self._as_decay(group["weight_decay"]) if "weight_decay" in group else decay
            # Sorting parameters into groups by name easily leaves one empty.
            members = group["params"] if group["params"] in ([], ()) else self._listed(group["params"])
            rows += [(parameter, own_rate, own_decay) for parameter in members]
        if order is not None:
            if order.keys() != {id(row[0]) for row in rows}:
                raise refusal(self, "'order_params' must hold exactly the parameters of the groups.")
            rows.sort(key=lambda row: order[id(row[0])])
        parameters, rates, self.weight_decay = zip(*self._listed(rows))
        if self.is_group_lr:
            self.dynamic_lr = any(isinstance(each, Cell) for each in rates)
            del self.learning_rate
            if self.dynamic_lr:
                cells = {id(each): each if isinstance(each, Cell) else ConstantRate(each) for each in rates}
                self.learning_rate = CellList([cells[id(each)] for each in rates], auto_prefix=False)
            else:
                self.learning_rate = ParameterTuple(rates)
        return list(parameters)

    # The step's scalars

    def _at_step(self, setting: Any) -> Tensor:
        if not isinstance(setting, Cell):
            return setting
        value = modes.call_user(setting, self.global_step)
        value = value if isinstance(value, Tensor) else Tensor(value)
        if value.size != 1:
            raise refusal(self, f"a schedule must give one number, but gave the shape {value.shape}.")
        return core.reshape(value, ()) if value.ndim else value

    def _decay_at_step(self, setting: Any) -> Tensor:
        value = self._at_step(setting)
        return value * self.loss_scale if self.need_scale and isinstance(setting, Cell) else value

    def _rates(self, adjust: Callable[[Tensor], Tensor] = lambda rate: rate) -> list[Tensor]:
        settings = self.learning_rate if self.is_group_lr else [self.learning_rate] * self.param_length
        return _once_each(lambda setting: adjust(self._at_step(setting)), settings)

    def _decays(self) -> list[Tensor | None]:
        settings = self.weight_decay if self.is_group else [self.weight_decay] * self.param_length
        return [
            decay if applies and decay is not self._no_decay else None
            for decay, applies in zip(_once_each(self._decay_at_step, settings), self.decay_flags)
        ]

    def get_lr(self) -> Any:
        """This step's rate: one for each parameter if groups have their own."""
        return tuple(self._rates()) if self.is_group_lr else self._at_step(self.learning_rate)

    def get_weight_decay(self) -> Any:
        """This step's weight decay times the loss scale: one for each parameter if there are groups."""
        if self.is_group:
            return tuple(_once_each(self._decay_at_step, self.weight_decay))
        return self._decay_at_step(self.weight_decay)

    def get_lr_parameter(self, param: Parameter | Sequence[Parameter]) -> Any:
        """The parameter or the cell that holds the rate of `param`, or a list of them for a list."""
        if isinstance(param, list | tuple):
            return [self.get_lr_parameter(each) for each in param]
        for position, parameter in enumerate(self.parameters):
            if parameter is param:
                return self.learning_rate[position] if self.is_group_lr else self.learning_rate
        raise refusal(self, f"{param!r} is not one of its parameters.")

    # For subclasses that are written as MindSpore's are

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients with weight decay added. Call it before `scale_grad`."""
        self._check(gradients)
        return tuple(
            gradient if decay is None else gradient + core.converted(decay, weight.dtype) * weight
            for gradient, weight, decay in zip(gradients, self.parameters, self._decays())
        )

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients divided by the loss scale."""
        return tuple(gradient / self.loss_scale if self.need_scale else gradient for gradient in gradients)

    def flatten_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients as they are, since parameters are never merged into one buffer."""
        return gradients

    def gradients_centralization(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients as they are, since a group that asks for centralisation is refused."""
        return gradients

    def assignadd(self, variable: Parameter, value: Any) -> Parameter:
        """Add to a parameter in place."""
        return variable.set_data(variable + value)

    # For built-in optimisers

    def _check(self, gradients: Sequence[Tensor]) -> None:
        if not isinstance(gradients, tuple | list):
            raise refusal(
                self, f"expected a tuple of gradients, but got {type(gradients).__name__}.", TypeError
            )
        if len(gradients) != self.param_length:
            raise refusal(self, f"there are {self.param_length} parameters, but {len(gradients)} gradients.")
        for weight, gradient in zip(self.parameters, gradients):
            if not isinstance(gradient, Tensor) or not gradient.dtype.is_float:
                found = gradient.dtype if isinstance(gradient, Tensor) else type(gradient).__name__
                message = f"the gradient of '{weight.name}' must be a Tensor of floats, but got {found}."
                raise refusal(self, message, TypeError)
            if gradient.shape != weight.shape:
                message = f"'{weight.name}' has shape {weight.shape}, but its gradient has {gradient.shape}."
                raise refusal(self, message)

    def _step(
        self,
        rule: Definition,
        gradients: Sequence[Tensor],
        state: Sequence[ParameterTuple],
        *scalars: Any,
        rates: Sequence[Tensor] | None = None,
        decoupled: bool = False,
        **options: Any,
    ) -> tuple[bool, ...]:
        """Apply `rule` to each parameter. Whatever can fail does so before anything is changed."""
        self._check(gradients)
        name, scale = self.cls_name, self.reciprocal_scale if self.need_scale else 1.0
        options.update(scaled=self.need_scale, decoupled=decoupled)
        for weight, gradient, decay, rate, *slots in zip(
            self.parameters, gradients, self._decays(), rates or self._rates(), *state
        ):
            operands = weight, gradient, 0.0 if decay is None else decay, scale, rate, *slots, *scalars
            results = rule(*operands, decayed=decay is not None, **options)
            for old, new in zip((weight, *slots), results, strict=True):
                overwrite(old, new, name)
        self.assignadd(self.global_step, 1)
        return (True,) * self.param_length


def _once_each(function: Callable[[Any], Tensor], settings: Iterable[Any]) -> list[Tensor]:
    """`function` of each setting, computed once for those that parameters share."""
    listed = list(settings)
    results = {key: function(setting) for key, setting in {id(each): each for each in listed}.items()}
    return [results[id(setting)] for setting in listed]
