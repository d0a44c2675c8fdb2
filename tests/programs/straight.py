"""Writes straight-line statements, running each on the reference to learn its shape and dtype."""

import math
import random

import numpy as np
from programs.arrays import FLOATS, INTEGERS, Array, Unusable, exact, require
from programs.program import REFERENCE_GLOBALS, Input, spelled

_SMALL = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8)
_AROUND_VECTORS = (9, 12, 13, 15, 16, 16, 17, 24, 31, 32, 33, 47, 48, 63, 64, 65)
_LARGE = (96, 97, 127, 128, 130, 256, 257, 300, 521, 1024, 1031, 4099)
_NUMBERS = (0, 1, 2, 3, -1, 0.0, 1.0, 0.5, -1.5, 2.0, 0.25)


class Writer:
    """Each method named in `_WEIGHTS` writes one statement, or raises if its operands do not suit it."""

    def __init__(self, seed, *, differentiable, most_elements):
        self.random = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.most_elements = most_elements
        self.inputs = {}
        self.lines = []
        self.depth = 0
        self.namespace = dict(REFERENCE_GLOBALS)
        self.visible = []
        """The tensors that a statement may read, oldest first."""
        self.unread = set()
        self.names = 0
        self.narrow = [] if differentiable else ["float16", "bfloat16", "int8", "uint8"]
        self.dtypes = ["float32"] * 6
        if self.chance(0.5):
            self.dtypes += ["float64", "int32", "int64", "bool", *self.narrow]
        if self.chance(0.12):
            self.dtypes = [self.choice(["float64"] if differentiable else FLOATS + INTEGERS)]
        # Each program favours a few kinds of statement, so that rare combinations come up often.
        self.weights = {name: weight * self.choice((0.2, 1, 1, 4)) for name, weight in _WEIGHTS.items()}

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def __getitem__(self, expression):
        return eval(expression, self.namespace)

    def extent(self):
        if self.chance(0.012):
            return 0
        large = self.most_elements > 10_000 and self.chance(0.35)
        return self.choice(_LARGE if large else _AROUND_VECTORS if self.chance(0.4) else _SMALL)

    def shape(self, rank=None):
        rank = self.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5)) if rank is None else rank
        shape = [self.extent() for _ in range(rank)]
        while math.prod(filter(None, shape)) > self.most_elements:
            shape[self.random.randrange(rank)] = self.choice(_SMALL)
        return tuple(shape)

    def permutation(self, rank):
        return tuple(self.random.sample(range(rank), rank))

    def axis(self, x):
        return self.random.randrange(self[x].ndim)

    def axes(self, x):
        return tuple(sorted(self.random.sample(range(self[x].ndim), self.between(1, self[x].ndim))))

    def _layout(self, shape):
        """The shape of a tensor, and the text of a view of it that has `shape`."""
        if not shape or self.chance(0.7):
            return shape, ""
        if self.chance(0.5):
            order = self.permutation(len(shape))
            return tuple(shape[order.index(axis)] for axis in range(len(shape))), f".permute({order})"
        forms = [
            self.choice([(n, ":"), (n, ":"), (n, "::-1"), (2 * n, "::2"), (n + 1, "1:"), (n + 3, f":{n}")])
            for n in shape
        ]
        return tuple(n for n, _ in forms), f"[{', '.join(key for _, key in forms)}]"

    def new_input(self, shape=None, dtype=None, bounds=None):
        shape = self.shape() if shape is None else tuple(shape)
        require(math.prod(shape) <= 4 * self.most_elements)
        dtype, is_parameter = dtype or self.choice(self.dtypes), bounds is None and self.chance(0.15)
        base, view = (shape, "") if is_parameter else self._layout(shape)
        name = self.name("p" if is_parameter else "i" if bounds else "x")
        input = self.inputs[name] = Input(base, dtype, view, bounds or Input.bounds, is_parameter)
        self.namespace[name] = input.argument(exact(input.draw(self.values), dtype))
        if bounds is None:
            self.visible.insert(0, name)
        return name

    def positions(self, shape, limit):
        require(limit)
        name = self.new_input(shape, self.choice(("int32", "int64")), (0, limit))
        return f"({name} * 3 + 1) % {limit}" if self.chance(0.2) else name

    def tensor(self, suits=lambda x: True, otherwise=None):
        """A visible tensor, most likely a recent one, or else a new input made by `otherwise`."""
        found = [name for name in self.visible if suits(self[name])]
        if otherwise and (not found or self.chance(0.15)):
            return otherwise()
        require(found)
        name = found[-1] if self.chance(0.55) else self.choice(found)
        self.unread.discard(name)
        return name

    def ranked(self, least=1):
        return self.tensor(lambda x: x.ndim >= least)

    def floating(self, least=0):
        return self.tensor(lambda x: x.dtype in FLOATS and x.ndim >= least)

    def shaped(self, shape, dtype):
        shape = tuple(shape)
        return self.tensor(
            lambda x: (x.shape, x.dtype) == (shape, dtype), lambda: self.new_input(shape, dtype)
        )

    def partner(self, shape, dtype=None, *, may_grow=True):
        """A tensor that broadcasts with `shape`."""

        def suits(x):
            pairs = list(zip(x.shape[::-1], shape[::-1]))
            fits = all(a in (1, b) or (may_grow and b == 1) for a, b in pairs)
            return fits and (may_grow or x.ndim <= len(shape)) and dtype in (None, x.dtype)

        def new():
            kept = shape[self.between(0, len(shape)) :] if self.chance(0.4) else shape
            return self.new_input([1 if self.chance(0.25) else n for n in kept], dtype)

        found = [name for name in self.visible if suits(self[name])]
        return self.choice(found) if found and self.chance(0.65) else new()

    def operand(self, x):
        return str(self.choice(_NUMBERS)) if self.chance(0.2) else self.partner(self[x].shape)

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def run(self, line):
        exec(line, self.namespace)
        self.write(line)

    def define(self, expression):
        value = self[expression]
        require(isinstance(value, Array) and value.size <= 4 * self.most_elements and value.ndim <= 6)
        name = self.name("v")
        self.namespace[name] = value
        self.write(f"{name} = {expression}")
        self.visible.append(name)
        self.unread.add(name)
        return name

    def attempt(self, method):
        """Whether `method` succeeded. If not, nothing that it wrote remains."""
        lines, depth = len(self.lines), self.depth
        before = dict(self.inputs), list(self.visible), set(self.unread)
        try:
            with np.errstate(all="ignore"):
                method()
        except (Unusable, ValueError, IndexError):
            del self.lines[lines:]
            self.depth, (self.inputs, self.visible, self.unread) = depth, before
            return False
        return True

    def statement(self):
        for _ in range(30):
            (kind,) = self.random.choices(list(self.weights), list(self.weights.values()))
            if self.attempt(getattr(self, kind)):
                return

    # Elementwise work

    def unary(self):
        x = self.tensor(lambda x: x.dtype != "bool")
        forms = ["-{}", "ops.relu({})", "ops.abs({})", "{0} * {0}"]
        if self[x].dtype in FLOATS:
            forms += ["ops.tanh({})", "ops.sin({})", "ops.sigmoid({})", "ops.exp(ops.sin({}))"]
            forms += [
                "ops.log({0} * {0} + 1)",
                "ops.sqrt({0} * {0} + 0.5)",
                "ops.stop_gradient({0} + 1) * {0}",
            ]
        self.define(self.choice(forms).format(x))

    def binary(self):
        x = self.tensor()
        y = self.operand(x)
        forms = ["{} + {}", "{} - {}", "{} * {}", "{1} - {0}", "{1} * {0}", "{0} * {1} + {0}"] * 2
        forms += ["ops.maximum({}, {})", "ops.minimum({}, {})", "{0} / ({1} * {1} + 1)"]
        self.define(self.choice(forms).format(x, y))

    def discrete(self):
        x = self.tensor(lambda x: x.dtype not in FLOATS)
        y = self.partner(self[x].shape, self[x].dtype)
        forms = [
            "{} & {}",
            "{} | {}",
            "{} ^ {}",
            "~{}",
            "{} % 3",
            "{} // 4",
            "{} % ({} | 1)",
            "{} // ({} | 1)",
        ]
        self.define(self.choice(forms).format(x, y))

    def comparison(self):
        x = self.tensor()
        test = f"{x} {self.choice(('<', '<=', '>', '>=', '==', '!='))} {self.operand(x)}"
        self.define(test if self.chance(0.3) else f"ops.where({test}, {x}, {self.operand(x)})")

    def cast(self):
        self.define(f"{self.tensor()}.astype({spelled(self.choice([*self.dtypes, *self.narrow, 'int32']))})")

    def constant(self):
        x = self.ranked()
        shape, dtype = self[x].shape, self[x].dtype
        if self.chance(0.5):
            self.define(f"ops.full({shape}, {self.between(0, 2)}, dtype={spelled(dtype)})")
        else:
            self.define(f"{x} + ops.arange({shape[-1]}) % 5")

    # Reductions

    def reduction(self):
        x = self.ranked()
        name = self.choice(["sum"] * 5 + ["mean", "mean", "amax", "amax", "amin", "var", "any", "all"])
        middle = "0, " if name == "var" else ""
        self.define(f"ops.{name}({x}, {self.axes(x)}, {middle}{self.chance(0.5)})")

    def argmax(self):
        x = self.tensor(lambda x: x.ndim and x.dtype != "bool")
        self.define(f"ops.argmax({x}, {self.axis(x)})")

    def normalisation(self):
        x = self.floating(1)
        shape, dtype, kind = self[x].shape, self[x].dtype, self.random.random()
        if kind < 0.6:
            self.define(f"ops.{self.choice(('softmax', 'log_softmax'))}({x}, {self.axis(x)})")
        elif kind < 0.85:
            last = shape[-self.between(1, 2) :]
            self.define(
                f"ops.layer_norm({x}, {last}, {self.shaped(last, dtype)}, {self.shaped(last, dtype)}, 0.25)"
            )
        else:
            self.define(f"ops.group_norm({x}, {self.divisor(shape[1])}, eps=0.25)")

    # Movement

    def divisor(self, number):
        return self.choice([each for each in range(1, number + 1) if number % each == 0])

    def _regrouped(self, shape):
        shape = list(shape) or [1]
        if self.chance(0.3):
            shape = [math.prod(shape)]
        for _ in range(self.between(1, 3)):
            at = self.random.randrange(len(shape))
            if at and self.chance(0.5):
                shape[at - 1 : at + 1] = [shape[at - 1] * shape[at]]
            else:
                factor = self.divisor(shape[at] or 2)
                shape[at : at + 1] = factor, shape[at] // factor
        return tuple(shape)

    def _key_item(self, extent):
        kind = self.random.random()
        if kind < 0.4 or not extent:
            return ":"
        if kind < 0.52:
            return str(self.between(-extent, extent - 1))
        low, high = self.between(0, extent // 2), self.between((extent + 1) // 2, extent)
        step = self.choice((1, 1, 1, 2, 2, 3, 5, -1, -1, -2, -3))
        return f"{low}:{high}:{step}" if step > 0 else f"{high}:{low or ''}:{step}"

    def key(self, x):
        items = [self._key_item(extent) for extent in self[x].shape]
        if not items or self.chance(0.1):
            items.insert(self.between(0, len(items)), "None")
        return ", ".join(items)

    def reshape(self):
        x = self.tensor()
        self.define(f"{x}.reshape({self._regrouped(self[x].shape)})")

    def permute(self):
        x = self.ranked(2)
        self.define(f"{x}.permute({self.permutation(self[x].ndim)})")

    def subscript(self):
        x = self.ranked()
        self.define(f"{x}[{self.key(x)}]")

    def broadcast(self):
        x = self.tensor()
        shape = self.shape(self.between(0, 1)) + tuple(self.extent() if n == 1 else n for n in self[x].shape)
        require(shape != self[x].shape)
        self.define(f"{x}.broadcast_to({shape})")

    def pad(self):
        x = self.ranked()
        widths = tuple(self.choice((0, 0, 1, 1, 2, 3, 9)) for _ in range(2 * self.between(1, self[x].ndim)))
        rest = self.choice(("", "", ", value=1", ", 'reflect'", ", 'replicate'", ", 'circular'"))
        self.define(f"ops.pad({x}, {widths}{rest})")

    def join(self):
        x = self.ranked()
        axis, is_stack, pieces = self.axis(x), self.chance(0.25), [x]
        for _ in range(self.between(1, 3)):
            shape = list(self[x].shape)
            if not is_stack and self.chance(0.4):
                shape[axis] = self.extent()
            pieces.insert(self.between(0, len(pieces)), self.shaped(shape, self[x].dtype))
        self.define(f"ops.{'stack' if is_stack else 'concat'}([{', '.join(pieces)}], {axis})")

    def split(self):
        x = self.ranked()
        axis = self.axis(x)
        extent = self[x].shape[axis]
        first = extent // 2 if self.chance(0.6) else self.between(0, extent)
        for piece in range(2):
            self.define(f"ops.split({x}, {[first, extent - first]}, {axis})[{piece}]")

    def rearrange(self):
        x = self.ranked()
        forms = [
            f"flip({x}, {self.axes(x)})",
            f"roll({x}, {self.between(-9, 9)}, {self.axis(x)})",
            f"tile({x}, {tuple(self.choice((1, 1, 2, 3)) for _ in self[x].shape)})",
            f"repeat_interleave({x}, {self.between(2, 4)}, {self.axis(x)})",
        ]
        self.define("ops." + self.choice(forms + [f"tril({x}, {self.between(-2, 2)})"] * (self[x].ndim > 1)))

    # Gathers and scatters

    def _advanced_key(self, x):
        shape, axis = self[x].shape, self.axis(x)
        count = self.shape(self.between(0, 2))
        require(math.prod(count) * self[x].size <= 8 * self.most_elements * shape[axis])
        indexed = [at == axis or self.chance(0.25) for at in range(len(shape))]
        return ", ".join(self.positions(count, n) if chosen else ":" for n, chosen in zip(shape, indexed))

    def _element_positions(self, x, axis):
        shape = list(self[x].shape)
        shape[axis] = self.extent()
        return shape, self.positions(shape, self[x].shape[axis])

    def gather(self):
        x = self.ranked()
        axis = self.axis(x)
        if self.chance(0.6):
            self.define(f"{x}[{self._advanced_key(x)}]")
        else:
            self.define(f"ops.gather_elements({x}, {axis}, {self._element_positions(x, axis)[1]})")

    def scatter(self):
        x = self.tensor(lambda x: x.ndim and x.dtype != "bool")
        axis, reduction = self.axis(x), self.choice(("add", "none"))
        shape, positions = self._element_positions(x, axis)
        values = self.shaped(shape, self[x].dtype)
        self.define(f"ops.tensor_scatter_elements({x}, {positions}, {values}, {axis}, '{reduction}')")

    # Contractions and windows

    def matmul(self):
        x = self.tensor(lambda x: x.ndim and x.dtype in (*FLOATS, "int32"))
        shape, dtype, on_left = self[x].shape, self[x].dtype, self.chance(0.65)
        inner = shape[-1] if on_left or len(shape) == 1 else shape[-2]

        def new():
            batch = [n if self.chance(0.8) else 1 for n in shape[:-2]] if self.chance(0.5) else []
            matrix = [inner, self.extent()][:: 1 if on_left else -1]
            return self.new_input([inner] if self.chance(0.1) else batch + matrix, dtype)

        def suits(y):
            return (
                y.dtype == dtype and y.ndim > 1 and inner in y.shape[-2:] and y.shape[:-2] in ((), shape[:-2])
            )

        y = new() if self.chance(0.5) else self.tensor(suits, new)
        rank = self[y].ndim
        require(
            self[x].size * self[y].size <= 8 * self.most_elements * max(inner, 1) ** 2 * math.prod(shape[:-2])
        )
        if rank > 1 and self[y].shape[-2 if on_left else -1] != inner:
            y = f"{y}.permute({(*range(rank - 2), rank - 1, rank - 2)})"
        self.define(f"ops.matmul({x}, {y})" if on_left else f"ops.matmul({y}, {x})")

    def _image(self):
        def new():
            return self.new_input(
                self.shape(4), self.choice([each for each in self.dtypes if each in FLOATS])
            )

        x = self.tensor(lambda x: x.ndim == 4 and x.dtype in FLOATS, new)
        require(self[x].size)
        return x

    def _pair(self, *options):
        return (
            (self.choice(options),) * 2 if self.chance(0.5) else (self.choice(options), self.choice(options))
        )

    def convolution(self):
        x = self._image()
        channels, dtype = self[x].shape[1], self[x].dtype
        groups = self.divisor(channels) if self.chance(0.3) else 1
        filters = groups * (self.extent() if groups == 1 else self.between(1, 3))
        require(0 < filters * self[x].size <= 8 * self.most_elements * channels)
        weight = self.shaped((filters, channels // groups, *self._pair(1, 2, 3, 3, 5)), dtype)
        bias = self.shaped((filters,), dtype) if self.chance(0.4) else None
        stride, padding, dilation = self._pair(1, 1, 2, 3), self._pair(0, 1, 2), self._pair(1, 1, 1, 2)
        self.define(f"ops.conv2d({x}, {weight}, {bias}, {stride}, 'pad', {padding}, {dilation}, {groups})")

    def pooling(self):
        x, kernel, stride = self._image(), self._pair(1, 2, 2, 3, 3), self._pair(1, 2, 2, 3)
        padding = self.between(0, min(kernel) // 2)
        if self.chance(0.5):
            self.define(f"ops.max_pool2d({x}, {kernel}, {stride}, {(padding, padding)})")
        else:
            self.define(f"ops.avg_pool2d({x}, {kernel}, {stride}, {padding})")

    # Writes

    def writable(self):
        return [name for name in self.visible if self[name].value.flags.writeable]

    def _target(self):
        names = self.writable()
        return self.choice([name for name in names if name in self.inputs] if self.chance(0.3) else names)

    def _source_for(self, target):
        """Often the target's own elements in another order, which must be read before any is written."""
        region = self[target]
        if region.ndim and self.chance(0.25):
            forms = ["{}[::-1]", "{}[..., ::-1]", "{}[:1]", "ops.roll({}, 1, 0)", "ops.amax({}, 0, True)"]
            return self.choice(forms).format(target)
        return self.partner(region.shape, region.dtype, may_grow=False)

    def update(self):
        x = self._target()
        target = f"{x}[{self.key(x)}]" if self.chance(0.3) else x
        forms = ["{}.add_({})", "{}.sub_({})", "{}.mul_({})", "{}.copy_({})", "{}.fill_(1)"]
        self.run(self.choice(forms).format(target, self._source_for(target)))

    def store(self):
        x = self._target()
        target = f"{x}[{self._advanced_key(x) if self.chance(0.3) else self.key(x)}]"
        value = self.between(0, 3) if self.chance(0.15) else self._source_for(target)
        self.run(f"{target} {self.choice(('=', '=', '+='))} {value}")

    def accumulate(self):
        x = self._target()
        require(self[x].dtype != "bool")
        axis, shape = self.axis(x), list(self[x].shape)
        shape[axis] = self.extent()
        positions = self.positions((shape[axis],), self[x].shape[axis])
        self.run(f"ops.index_add({x}, {positions}, {self.shaped(shape, self[x].dtype)}, {axis})")

    def assign(self):
        x = self.choice([name for name, input in self.inputs.items() if input.is_parameter])
        value = self.shaped(self[x].shape, self[x].dtype)
        forms = [
            "ops.assign({}, {})",
            "ops.assign_add({}, {})",
            "{}.set_data({})",
            "ops.assign({0}, {0} * 2 - {1})",
        ]
        self.run(self.choice(forms).format(x, value))

    def show(self):
        x = self.tensor()
        shown = f"ops.sum({x} > 0)" if self[x].dtype in FLOATS or self[x].size > 20 else f"{x} | {x}"
        require(str(self[shown]))
        self.write(f"print('{self.name('line')}', {shown})")

    def program(self, statements):
        self.new_input()
        for _ in range(statements):
            self.statement()
        # Returning what nothing has read yet leaves little dead code.
        names = [name for name in self.visible if name in self.unread][-4:]
        names += [self.choice(self.visible) for _ in range(not names or self.chance(0.4))]
        self.write(f"return [{', '.join(names)}]")


_WEIGHTS = {
    "unary": 6, "binary": 12, "discrete": 2, "comparison": 3, "cast": 2, "constant": 1,
    "reduction": 8, "argmax": 1, "normalisation": 3,
    "reshape": 7, "permute": 7, "subscript": 6, "broadcast": 2, "pad": 3,
    "join": 3, "split": 1, "rearrange": 3,
    "gather": 3, "scatter": 2, "matmul": 6, "convolution": 2, "pooling": 1.5,
    "update": 4, "store": 4, "accumulate": 1, "assign": 4, "show": 0.5,
}  # fmt: skip
