"""The operators whose signatures in `ops` are PyTorch's already."""

# ruff: noqa: F403, F405
from mycena.ops import *

__all__ = [
    "abs", "acos", "acosh", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "asin", "asinh", "atan", "atan2", "atanh",
    "baddbmm", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bmm", "broadcast_to", "ceil",
    "clamp", "clip", "cos", "cosh", "cross", "cumprod", "div", "divide", "dstack", "einsum", "eq", "erf",
    "erfc", "erfinv", "exp", "exp2", "expm1", "eye", "flip", "float_power", "floor", "floor_divide", "fmod",
    "frac", "full", "full_like", "gcd", "ge", "greater", "greater_equal", "gt", "histc", "hstack", "imag",
    "inverse", "isclose", "isfinite", "isinf", "isnan", "isneginf", "le", "lerp", "less", "less_equal", "log",
    "log10", "log1p", "log2", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logsumexp", "lt", "masked_select", "matmul", "maximum", "minimum", "mm", "mul", "mv",
    "nan_to_num", "ne", "neg", "negative", "nonzero", "not_equal", "ones_like", "outer", "polar", "pow",
    "ravel", "real", "reciprocal", "remainder", "reshape", "roll", "round", "rsqrt", "searchsorted",
    "sigmoid", "sign", "sin", "sinc", "sinh", "sqrt", "square", "sum", "swapaxes", "t", "take", "tan", "tanh",
    "tile", "trace", "tril", "triu", "trunc", "unbind", "unique_consecutive", "unsqueeze", "xlogy", "zeros",
    "zeros_like",
]  # fmt: skip
