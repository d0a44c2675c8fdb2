"""MindSpore's argument checks, which users' own layers and optimisers import. Each returns the value."""

from __future__ import annotations

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from mycena.common.errors import bad_call

EQ, NE, LT, LE, GT, GE, INC_NEITHER, INC_LEFT, INC_RIGHT, INC_BOTH, IN, NOT_IN = range(1, 13)

_RELATIONS: dict[int, tuple[str, Callable[[Any, Any], Any]]] = {
    EQ: ("equal to", operator.eq),
    NE: ("other than", operator.ne),
    LT: ("less than", operator.lt),
    LE: ("at most", operator.le),
    GT: ("greater than", operator.gt),
    GE: ("at least", operator.ge),
    IN: ("in", lambda value, choices: value in choices),
    NOT_IN: ("outside", lambda value, choices: value not in choices),
}
_BOUNDS = {INC_NEITHER: (GT, LT), INC_LEFT: (GE, LT), INC_RIGHT: (GT, LE), INC_BOTH: (GE, LE)}

Name = str | None


def _failure(kind: type[Exception], value: Any, wanted: str, arg_name: Name, prim_name: Name) -> Exception:
    return bad_call(
        kind, prim_name or "an argument", f"'{arg_name or 'it'}' must be {wanted}, but got {value!r}."
    )


def check(
    arg_name: Name,
    arg_value: Any,
    value_name: Name,
    value: Any,
    rel: int = EQ,
    prim_name: Name = None,
    excp_cls: type[Exception] = ValueError,
) -> Any:
    words, holds = _RELATIONS[rel]
    if not holds(arg_value, value):
        wanted = " ".join(filter(None, (words, value_name, repr(value))))
        raise _failure(excp_cls, arg_value, wanted, arg_name, prim_name)
    return arg_value


def check_number(arg_name: Name, arg_value: Any, value: Any, rel: int, prim_name: Name = None) -> Any:
    return check(arg_name, arg_value, None, value, rel, prim_name)


def check_value_type(arg_name: Name, arg_value: Any, valid_types: Any, prim_name: Name = None) -> Any:
    kinds = tuple(valid_types) if isinstance(valid_types, Collection) else (valid_types,)
    if not isinstance(arg_value, kinds) or (isinstance(arg_value, bool) and bool not in kinds):
        raise _failure(
            TypeError, arg_value, " or ".join(kind.__name__ for kind in kinds), arg_name, prim_name
        )
    return arg_value


def check_type_name(arg_name: Name, arg_type: Any, valid_types: Any, prim_name: Name = None) -> Any:
    choices = valid_types if isinstance(valid_types, Collection) else (valid_types,)
    return check(arg_name, arg_type, None, choices, IN, prim_name, TypeError)


def check_string(arg_value: Any, valid_values: Any, arg_name: Name = None, prim_name: Name = None) -> str:
    return check(arg_name, arg_value, None, valid_values, IN, prim_name)


def check_bool(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> bool:
    return check_value_type(arg_name, arg_value, bool, prim_name)


def check_is_number(arg_value: Any, arg_type: type, arg_name: Name = None, prim_name: Name = None) -> Any:
    check_value_type(arg_name, arg_value, arg_type, prim_name)
    if not isinstance(arg_value, numbers.Integral) and not math.isfinite(arg_value):
        raise _failure(ValueError, arg_value, "finite", arg_name, prim_name)
    return arg_value


def check_number_range(
    arg_value: Any,
    lower_limit: Any,
    upper_limit: Any,
    rel: int,
    value_type: type,
    arg_name: Name = None,
    prim_name: Name = None,
) -> Any:
    check_value_type(arg_name, arg_value, value_type, prim_name)
    for limit, relation in zip((lower_limit, upper_limit), _BOUNDS[rel]):
        check_number(arg_name, arg_value, limit, relation, prim_name)
    return arg_value


def _within(
    kind: type, arg_value: Any, lower_limit: Any, upper_limit: Any, rel: int, *args: Name, **kwargs: Name
) -> Any:
    return check_number_range(arg_value, lower_limit, upper_limit, rel, kind, *args, **kwargs)


def _related(
    kind: type, arg_value: Any, value: Any, rel: int, arg_name: Name = None, prim_name: Name = None
) -> Any:
    return check_number(
        arg_name, check_is_number(arg_value, kind, arg_name, prim_name), value, rel, prim_name
    )


def _signed(kind: type, rel: int, arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
    return _related(kind, arg_value, 0, rel, arg_name, prim_name)


def _each(
    one: Callable[..., Any], sequence: Sequence[Any], arg_name: Name = None, prim_name: Name = None
) -> Any:
    for item in sequence:
        one(item, arg_name, prim_name)
    return sequence


def check_equal_int(arg_value: Any, value: int, arg_name: Name = None, prim_name: Name = None) -> int:
    return _related(int, arg_value, value, EQ, arg_name, prim_name)


def check_is_int(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> int:
    return check_is_number(arg_value, int, arg_name, prim_name)


def check_is_float(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> float:
    return check_is_number(arg_value, float, arg_name, prim_name)


def _repeated(count: int, value: Any) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    check_number("the length", len(values), count, EQ)
    return check_positive_int_sequence(values)


check_isinstance = check_value_type
check_int, check_float = (functools.partial(_related, kind) for kind in (int, float))
check_int_range, check_float_range = (functools.partial(_within, kind) for kind in (int, float))
check_positive_int, check_non_negative_int, check_negative_int, check_non_positive_int = (
    functools.partial(_signed, int, relation) for relation in (GT, GE, LT, LE)
)
check_positive_float, check_non_negative_float, check_negative_float, check_non_positive_float = (
    functools.partial(_signed, float, relation) for relation in (GT, GE, LT, LE)
)
check_positive_int_sequence, check_non_negative_int_sequence, check_positive_float_sequence = (
    functools.partial(_each, one)
    for one in (check_positive_int, check_non_negative_int, check_positive_float)
)
once, twice, triple = (functools.partial(_repeated, count) for count in (1, 2, 3))

# MindSpore 1.x kept these names in two classes.
Validator = Rel = sys.modules[__name__]
