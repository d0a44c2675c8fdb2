"""Random kernels full of dependences, compiled and run on NumPy. Integers make the comparison exact."""

import random
import runpy

import numpy as np
import pytest

import mycena as ms

SIZE = 6


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def index(self, loops):
        i, j = self.pick(loops or ["1"]), self.pick(loops or ["2"])
        own = loops[-1] if loops else "0"
        rare = [
            f"{i} + 1",
            f"{i} + {j}",
            f"2 * {i}",
            f"4 - {i}",
            "0",
            f"p[{i}]",
            f"u[{i}] % {SIZE}",
            f"{i} - 1",
        ]
        return self.pick([own, own, i, i, self.pick(rare), self.pick(rare[:-1])])

    def element(self, loops, arrays):
        name = self.pick(arrays)
        return f"{name}[{', '.join(self.index(loops) for _ in range(2 if name in 'am' else 1))}]"

    def value(self, loops, depth=2):
        if not depth or self.random.random() < 0.4:
            return self.pick([self.element(loops, "aaapum")] * 4 + [self.pick(["s", "t", "3", *loops])])
        x, y = self.value(loops, depth - 1), self.value(loops, depth - 1)
        forms = [f"({x} + {y})", f"({x} - {y})", f"({x} * {y} % 7)", f"max({x}, {y})"]
        return self.pick([*forms, f"({x} if {self.test(loops)} else {y})"])

    def test(self, loops):
        i, x = self.pick(loops or ["s"]), self.value(loops, 0)
        return self.pick([f"{i} > 0", f"{x} % 2 == 0", f"{i} < 2 and {x} > 1", f"not 0 < {x} < 4"])

    def block(self, loops, depth):
        return [line for _ in range(self.pick([1, 1, 2])) for line in self.statement(loops, depth)]

    def statement(self, loops, depth):
        def inside(loops):
            return ["    " + line for line in self.block(loops, depth - 1)]

        chance = self.random.random()
        if depth and (not loops or chance < 0.35):
            name, outer = "ijk"[len(loops)], self.pick(loops or ["2"])
            bounds = self.pick(["3", "3", "3", "1, 3", "2, -1, -1", "0, 3, 2", "1", outer, f"p[{outer}] % 4"])
            return [f"for {name} in range({bounds}):", *inside([*loops, name])]
        if depth and chance < 0.55:
            return [f"if {self.test(loops)}:", *inside(loops), *self.pick([[], ["else:", *inside(loops)]])]
        target, x = self.pick([self.element(loops, "um")] * 2 + [self.pick("st")]), self.value(loops)
        return [f"{target} " + self.pick([f"= {x}", f"= {x}", f"+= {x}", f"-= {x}", f"= min({x}, {target})"])]

    def source(self):
        lines = [
            f"u = output_tensor(({SIZE},), 'int64')",
            "m = output_tensor(a.shape, a.dtype)",
            "r = output_tensor((1,), 'int64')",
            "s = 1",
            "t = p[0]",
            "for x, y in grid(a.shape):",
            "    m[x, y] = a[y, x]",
            *self.block([], 3),
            self.pick(["r[0] = s", "r[0] = s + 100 * t", "pass"]),
            "return u, m, r",
        ]
        return "def random_kernel(a, p):\n" + "".join(f"    {line}\n" for line in lines)


class NoWrapping(np.ndarray):
    """Refuses the negative indices that NumPy would count from the end."""

    def __getitem__(self, index):
        return super().__getitem__(self.checked(index))

    def __setitem__(self, index, value):
        super().__setitem__(self.checked(index), value)

    @staticmethod
    def checked(index):
        if np.min(index) < 0:
            raise IndexError(index)
        return index


def check(seed, folder):
    source, path = Writer(seed).source(), folder / f"kernel_{seed}.py"
    path.write_text(source)
    scope = {
        "output_tensor": lambda *arguments: np.zeros(*arguments).view(NoWrapping),
        "grid": lambda shape: np.ndindex(*shape),
    }
    function = runpy.run_path(str(path))["random_kernel"]
    plain = type(function)(function.__code__, scope)
    generator = np.random.default_rng(seed)
    arrays = generator.integers(-4, 9, (SIZE, SIZE)), generator.integers(0, SIZE, SIZE)
    kernel = ms.ops.kernel(function)
    try:
        expected = plain(*(x.view(NoWrapping) for x in arrays))
    except IndexError:
        with pytest.raises(IndexError):
            kernel(*map(ms.Tensor, arrays))
        return
    for results in (kernel(*arrays), [x.asnumpy() for x in kernel(*map(ms.Tensor, arrays))]):
        assert [x.tolist() for x in results] == [x.tolist() for x in expected], source


@pytest.mark.parametrize("seed", range(40))
def test_a_random_kernel_does_what_python_does(seed, tmp_path):
    check(seed, tmp_path)
