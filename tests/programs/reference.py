"""The functions of `ops` that generated programs call, on `Array`s. Nothing here imports Mycena."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from programs import arrays
from programs.arrays import (
    FLOATS,
    accumulator,
    common_dtype,
    converted,
    exact,
    moved,
    require,
    smooth,
    summed,
)

where = arrays.where


def _widened(function):
    """Half precision is computed in float32 and rounded once."""

    def wrapper(x, *arguments, **keywords):
        require(x.dtype in FLOATS)
        return function(x.astype(accumulator(x.dtype)), *arguments, **keywords).astype(x.dtype)

    return wrapper


def exp(x):
    return smooth(x, lambda value: (np.exp(value),) * 3)


def sin(x):
    require(np.all(x.error < 0.1))  # Beyond that, the ends of an interval say nothing of its middle.
    return smooth(x, lambda value: (np.sin(value), np.cos(value), -np.sin(value)))


def tanh(x):
    return smooth(x, lambda value: (y := np.tanh(value), 1 - y * y, -2 * y * (1 - y * y)))


def sigmoid(x):
    return smooth(x, lambda value: (y := 1 / (1 + np.exp(-value)), y * (1 - y), y * (1 - y) * (1 - 2 * y)))


def log(x):
    require(np.all(x.value > 2 * x.error))
    return smooth(x, lambda value: (np.log(value), 1 / value, -(value**-2)))


def sqrt(x):
    require(np.all(x.value > 2 * x.error))
    return smooth(x, lambda value: (value**0.5, 0.5 * value**-0.5, -0.25 * value**-1.5))


def maximum(x, y):
    dtype = common_dtype(x, y)
    pair = moved(
        lambda *parts: np.stack(np.broadcast_arrays(*parts)), converted(x, dtype), converted(y, dtype)
    )
    return amax(pair, 0)


def _negated(x):
    """Without wrapping, so that order is reversed for every dtype."""
    parts = [np.array(sign * part) for sign, part in zip((-1, 1, -1, -1, -1), x.parts)]
    return arrays.Array(parts, x.dtype)


def minimum(x, y):
    dtype = common_dtype(x, y)
    pair = moved(
        lambda *parts: np.stack(np.broadcast_arrays(*parts)), converted(x, dtype), converted(y, dtype)
    )
    return amin(pair, 0)


def relu(x):
    return maximum(x, 0)


def abs(x):
    require(x.dtype != "uint8")
    return maximum(x, -x)


def stop_gradient(x):
    result = x.copy()
    for part in result.parts[2:]:
        part[...] = 0
    return result


def full(shape, value, *, dtype):
    return converted(value, dtype).broadcast_to(shape).copy()


def arange(count):
    return exact(np.arange(count), "int64")


def _count(x, axes):
    return math.prod(np.take(x.shape, axes).flat) if axes is not None else x.size


def sum(x, axes=None, keep=False):
    dtype = x.dtype if x.dtype in FLOATS else "int64"
    return summed(lambda part: part.sum(axes, keepdims=keep), _count(x, axes), x, dtype=dtype)


@_widened
def mean(x, axes=None, keep=False):
    return sum(x, axes, keep) / int(_count(x, axes))


@_widened
def var(x, axes=None, ddof=0, keep=False):
    centred = x - mean(x, axes, True)
    return mean(centred * centred, axes, keep)


def amax(x, axes=None, keep=False):
    require(x.size)
    largest = arrays.largest_along(x, axes)
    return largest if keep else moved(lambda part: part.squeeze(axes), largest)


def amin(x, axes=None, keep=False):
    return _negated(amax(_negated(x), axes, keep))


argmax = arrays.position_of_largest


def any(x, axes=None, keep=False):
    return sum(x.astype("bool"), axes, keep) > 0


def all(x, axes=None, keep=False):
    return ~any(~x.astype("bool"), axes, keep)


def _shifted(x, axis):
    return x - amax(stop_gradient(x), axis, True)


@_widened
def softmax(x, axis):
    powers = exp(_shifted(x, axis))
    return powers / sum(powers, axis, True)


@_widened
def log_softmax(x, axis):
    shifted = _shifted(x, axis)
    return shifted - log(sum(exp(shifted), axis, True))


def _standardised(x, axes, eps):
    return (x - mean(x, axes, True)) / sqrt(var(x, axes, 0, True) + eps)


@_widened
def layer_norm(x, shape, weight, bias, eps):
    return _standardised(x, tuple(range(-len(shape), 0)), eps) * weight + bias


@_widened
def group_norm(x, groups, *, eps):
    return _standardised(x.reshape((x.shape[0], groups, -1)), 2, eps).reshape(x.shape)


def concat(pieces, axis):
    dtype = common_dtype(*pieces)
    return moved(lambda *parts: np.concatenate(parts, axis), *(x.astype(dtype) for x in pieces))


def stack(pieces, axis):
    return concat([moved(lambda part: np.expand_dims(part, axis), x) for x in pieces], axis)


def split(x, sizes, axis):
    ends = np.cumsum(sizes)
    return [x[(slice(None),) * axis + (slice(end - size, end),)] for size, end in zip(sizes, ends)]


def flip(x, axes):
    return moved(lambda part: np.flip(part, axes), x)


def roll(x, shift, axis):
    return moved(lambda part: np.roll(part, shift, axis), x)


def tile(x, counts):
    return moved(lambda part: np.tile(part, counts), x)


def repeat_interleave(x, count, axis):
    return moved(lambda part: np.repeat(part, count, axis), x)


def tril(x, diagonal):
    return moved(lambda part: np.tril(part, diagonal), x)


def pad(x, widths, mode="constant", value=0):
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2]))
    if mode != "constant":
        require(np.all(np.max(pairs, 1) < x.shape))
        numpy_mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
        return moved(lambda part: np.pad(part, pairs, numpy_mode), x)
    inside = exact(np.pad(np.ones(x.shape), pairs), "bool")
    return where(inside, moved(lambda part: np.pad(part, pairs), x), converted(value, x.dtype))


def gather(x, positions, axis):
    return x[(slice(None),) * axis + (positions,)]


def _element_key(positions, axis):
    key = list(np.indices(positions.shape, sparse=True))
    key[axis] = positions.value.astype(np.int64)
    return tuple(key)


def gather_elements(x, axis, positions):
    return x[_element_key(positions, axis)]


def _added_at(x, key, values):
    def add(part, new):
        part = part.copy()
        np.add.at(part, key, new)
        return part

    return summed(add, values.size + 1, x, values)


def tensor_scatter_elements(x, positions, values, axis, reduction):
    if reduction == "add":
        return _added_at(x, _element_key(positions, axis), values)
    result = x.copy()
    result[_element_key(positions, axis)] = values
    return result


def index_add(x, positions, values, axis):
    x.copy_(_added_at(x, (slice(None),) * axis + (positions.value.astype(np.int64),), values))


def assign(x, value):
    x.copy_(value)


def assign_add(x, value):
    x.add_(value)


def matmul(x, y):
    return arrays.bilinear(np.matmul, x, y, x.shape[-1])


def _windows(part, kernel, stride, dilation=(1, 1)):
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)]
    view = sliding_window_view(part, spans, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def _framed(x, padding, value=0):
    return pad(x, (padding[1],) * 2 + (padding[0],) * 2, value=value)


def conv2d(x, weight, bias, stride, pad_mode, padding, dilation, groups):
    def convolve(image, filters):
        windows = np.split(_windows(image, weight.shape[2:], stride, dilation), groups, 1)
        pairs = zip(windows, np.split(filters, groups))
        return np.concatenate([np.tensordot(*pair, ((1, 4, 5), (1, 2, 3))) for pair in pairs], 3).transpose(
            0, 3, 1, 2
        )

    result = arrays.bilinear(convolve, _framed(x, padding), weight, math.prod(weight.shape[1:]))
    return result if bias is None else result + bias.reshape((-1, 1, 1))


def max_pool2d(x, kernel, stride, padding):
    framed = _framed(x, padding, float(x.value.min()) * 2 - 1 if x.value.min() < 0 else -1)
    return amax(moved(lambda part: _windows(part, kernel, stride), framed), (4, 5))


def avg_pool2d(x, kernel, stride, padding):
    return mean(moved(lambda part: _windows(part, kernel, stride), _framed(x, (padding, padding))), (4, 5))
