"""Runs a program on the reference, eagerly and compiled, and says how the three differ."""

import io
import re
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np
from programs.arrays import FLOATS, Array, Unusable, exact, numpy_dtype
from programs.program import REFERENCE_GLOBALS, limited_steps
from programs.stress import stressed
from queueing import WAYS, running

import mycena as ms
from mycena.common.errors import CaptureError

_CALLS, _ATTEMPTS = 3, 6


class Difference(Exception):
    """`kind` stays the same while a program shrinks; `detail` need not."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


def leaves(tree):
    if isinstance(tree, dict):
        return leaves([tree[key] for key in sorted(tree)])
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple | list) else [tree]


@dataclass
class Case:
    """One call's inputs, and what the reference made of them."""

    values: dict
    results: list
    state: dict
    printed: str


def _sources(program):
    """The inputs to differentiate by: arguments, then Parameters."""
    names = [name for name, input in program.inputs.items() if input.dtype in FLOATS]
    arguments = [name for name in names if name in program.arguments]
    return arguments, [name for name in names if name not in arguments and program.by_parameters]


def _pattern(shape, dtype, *key):
    """Fixed weights, none near zero, so that every element counts."""
    generator = np.random.default_rng(key)
    weights = generator.uniform(0.5, 1.5, shape) * generator.choice((-1, 1), shape)
    return np.asarray(weights, np.float32).astype(numpy_dtype(dtype))


def _direction(program, name, number):
    """The derivative of an input's whole tensor, along the first or the second direction."""
    input = program.inputs[name]
    return _pattern(input.shape, input.dtype, number, int(name[1:]))


def _argument_direction(program, name, number):
    input = program.inputs[name]
    return input.argument(exact(_direction(program, name, number), input.dtype)).value


def _expected(program, values):
    arguments, parameters = _sources(program) if program.order else ([], [])
    state = {}
    for name, input in program.inputs.items():
        directions = [
            _direction(program, name, number) for number in (1, 2) if name in arguments + parameters
        ]
        state[name] = exact(values[name], input.dtype, *directions)
        state[name].is_weight = name in parameters
    function = program.function(REFERENCE_GLOBALS | state)
    with redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"), limited_steps():
        results = function(*(program.inputs[name].argument(state[name]) for name in program.arguments))
    return Case(values, leaves(results), state, printed.getvalue())


def cases_of(program):
    """Several inputs for which the reference has a definite answer."""
    cases = []
    for attempt in range(_ATTEMPTS):
        values = {
            name: input.draw(np.random.default_rng([program.seed, attempt, int(name[1:])]))
            for name, input in program.inputs.items()
        }
        try:
            cases.append(_expected(program, values))
        except Unusable:
            continue
        if len(cases) == _CALLS:
            break
    return cases


def _tensor(values, dtype):
    return ms.Tensor(np.array(values, order="C").astype(numpy_dtype(dtype)))


def _differentiated(function, factors, positions, parameters):
    """Both functions give a pair: tensors to differentiate, and the program's results."""

    def weighted(*arguments):
        targets, results = function(*arguments)
        return [target * factor for target, factor in zip(targets, factors) if factor is not None], results

    def gradients(*arguments):
        transformed = ms.value_and_grad(weighted, positions or None, parameters or None, has_aux=True)
        (_, results), found = transformed(*arguments)
        return leaves(found), results

    return gradients


def _result_weights(case):
    return [
        _pattern(result.shape, result.dtype, 0, position) if result.dtype in FLOATS else None
        for position, result in enumerate(case.results)
    ]


def _entry_point(program, parameters, case, jit):
    """A function that gives the gradients, if there are any, and the results."""
    function = program.function({"ms": ms, "ops": ms.ops, **parameters})
    arguments, weights = _sources(program)
    if not program.order or not arguments + weights:
        whole = jit(function)
        return lambda *tensors: ([], leaves(whole(*tensors)))
    inner = jit(function) if program.jit_inside else function

    def entry(*tensors):
        results = leaves(inner(*tensors))
        return results, results

    positions = tuple(map(program.arguments.index, arguments))
    factors = [None if each is None else ms.Tensor(each) for each in _result_weights(case)]
    entry = _differentiated(entry, factors, positions, [parameters[name] for name in weights])
    if program.order == 2:
        factors = [
            _tensor(_argument_direction(program, name, 2), program.inputs[name].dtype) for name in arguments
        ]
        entry = _differentiated(entry, factors, positions, [])
    return entry if program.jit_inside else jit(entry)


def _check(kind, label, actual, expected):
    if not isinstance(expected, Array):
        if isinstance(actual, ms.Tensor) or actual != expected:
            raise Difference(f"{kind} number", f"{label} is {actual!r}, not {expected!r}")
        return
    array = actual.asnumpy()
    if (array.shape, array.dtype.name) != (expected.shape, expected.dtype):
        detail = f"{label} is {array.dtype}{array.shape}, not {expected.dtype}{expected.shape}"
        raise Difference(f"{kind} type", detail)
    _check_elements(f"{kind} value", label, array.astype(float), expected.value, 2 * expected.error)


def _check_elements(kind, label, actual, expected, tolerance):
    wrong = ~(np.abs(actual - expected) <= tolerance)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        count = f"{wrong.sum()} of {wrong.size} wrong"
        raise Difference(kind, f"{label}{list(at)} is {actual[at]}, not {expected[at]} ({count})")


def _gradient_tolerance(case, size, count=1):
    """For a sum of `count` gradients whose norm is `size`. None is better than the results are."""
    floats = [result for result in case.results if result.dtype in FLOATS]
    absolute = max((x.error.max(initial=0) for x in floats), default=0)
    relative = max(((x.error / (1 + np.abs(x.value))).max(initial=0) for x in floats), default=0)
    return (1e-4 + relative) * size + (1e-5 + 30 * absolute) * np.sqrt(count)


def _check_gradients(mode, program, case, gradients):
    """The gradients, projected on a direction, against the derivative that the reference carried along it."""
    names = [name for group in _sources(program) for name in group]
    terms = []
    for name, gradient in zip(names, gradients, strict=True):
        direction = _argument_direction(program, name, 1)
        if (gradient.shape, gradient.dtype.name) != (direction.shape, program.inputs[name].dtype):
            raise Difference(f"{mode} gradient type", f"that of {name} is {gradient.dtype}{gradient.shape}")
        terms.append((gradient * direction).ravel())
    terms = np.concatenate(terms)
    expected = sum(
        (result.parts[2 if program.order == 1 else 4] * weights).sum()
        for result, weights in zip(case.results, _result_weights(case))
        if weights is not None
    )
    tolerance = _gradient_tolerance(case, np.linalg.norm(terms), terms.size)
    if not abs(terms.sum() - expected) <= tolerance:
        raise Difference(f"{mode} gradient", f"the slope is {terms.sum()}, not {expected} ± {tolerance:.2g}")


def _run(mode, program, cases):
    """Checks each call against the reference, and gives each call's gradients."""
    parameters = {
        name: ms.Parameter(_tensor(cases[0].values[name], input.dtype), name=name)
        for name, input in program.inputs.items()
        if input.is_parameter
    }
    entry = _entry_point(
        program, parameters, cases[0], ms.jit(fullgraph=True) if mode == "jit" else lambda f: f
    )
    all_gradients, kept = [], []
    for case in cases:
        state = {name: _tensor(case.values[name], input.dtype) for name, input in program.inputs.items()}
        for name, parameter in parameters.items():
            parameter.set_data(state[name])
        state |= parameters
        with redirect_stdout(io.StringIO()) as printed:
            gradients, results = entry(
                *(program.inputs[name].argument(state[name]) for name in program.arguments)
            )
        for position, (result, expected) in enumerate(zip(results, case.results, strict=True)):
            _check(mode, f"result {position}", result, expected)
            if not any(np.may_share_memory(expected.value, case.state[name].value) for name in parameters):
                kept.append((result, expected))
        for name, tensor in state.items():
            _check(f"{mode} state", name, tensor, case.state[name])
        if printed.getvalue() != case.printed:
            raise Difference(f"{mode} output", f"it printed {printed.getvalue()!r}, not {case.printed!r}")
        all_gradients.append([gradient.asnumpy() for gradient in gradients])
        if gradients:
            _check_gradients(mode, program, case, all_gradients[-1])
    for result, expected in kept:
        _check(f"{mode} later", "a result, after later calls,", result, expected)
    return all_gradients


def _run_or_explain(mode, program, cases):
    try:
        return _run(mode, program, cases)
    except Difference:
        raise
    except Exception as error:
        if program.may_be_refused and isinstance(error, CaptureError):
            return []
        frames = traceback.extract_tb(error.__traceback__)
        words = re.sub(r"[^a-zA-Z ]", "", str(error).partition("\n")[0])[:40]
        trail = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames[:-5:-1])
        raise Difference(f"{mode} {type(error).__name__} ({words})", f"{error} [{trail}]") from error


def compare(program, cases):
    """Raises a `Difference` unless eager and compiled calls both agree with the reference."""
    with running(WAYS[program.seed // 2 % len(WAYS)]):
        eager = _run_or_explain("eager", program, cases)
    with stressed(program) as memory:
        compiled = _run_or_explain("jit", program, cases)
    if not memory.is_intact():
        raise Difference("stray write", "the compiled program wrote outside its results and its arena")
    for case, expected, actual in zip(cases, eager, compiled):
        for position, (one, other) in enumerate(zip(expected, actual)):
            tolerance = _gradient_tolerance(case, np.abs(one).max(initial=0))
            _check_elements("gradients differ", f"compiled gradient {position}", other, one, tolerance)
