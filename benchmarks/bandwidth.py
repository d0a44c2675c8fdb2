"""Times large fused kernels on a GPU, as a share of the bandwidth that its own copy reaches."""

import argparse
import statistics
import time

import mycena as ms
from mycena import ops

WIDTH = 4096
_CALLS, _LAPS = 10, 7

# Each with the number of full-size arrays that it must read and write.
KERNELS = {
    "polynomial": (lambda x, y: (x * x - 2 * x * y + 3) * y - x, 3),
    "gelu": (lambda x, y: ops.gelu(x + y[0], approximate="tanh"), 2),
    "softmax": (lambda x, y: ops.softmax(x * 0.125 + y[0]), 2),
    "layer-norm": (lambda x, y: ops.layer_norm(x + y, (WIDTH,), y[0], y[1]), 3),
    "row-sum": (lambda x, y: (x * y).sum(1), 2),
    "column-sum": (lambda x, y: (x * ops.sigmoid(y)).sum(0), 2),
    "full-sum": (lambda x, y: (x * y).sum(), 2),
    "transpose": (lambda x, y: x.T * 2, 2),
}


def seconds(work):
    def lap():
        start = time.perf_counter()
        for _ in range(_CALLS):
            work()
        ms.runtime.synchronize()
        return (time.perf_counter() - start) / _CALLS

    lap()
    return statistics.median(lap() for _ in range(_LAPS))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=32768, help=f"of {WIDTH} elements (default: 32768)")
    rows = parser.parse_args(arguments).rows
    ms.set_device("GPU")
    print("| kernel | dtype | GB/s | share of a copy |\n| --- | --- | ---: | ---: |")
    for dtype in (ms.float32, ms.bfloat16):
        x, y, target = (ops.randn(rows, WIDTH, dtype=dtype) for _ in range(3))
        copying = 2 * x.nbytes / seconds(lambda target=target, x=x: target.copy_(x))
        print(f"| copy | {dtype} | {copying / 1e9:.0f} | 100% |")
        for name, (function, arrays) in KERNELS.items():
            compiled = ms.jit(function, fullgraph=True)
            speed = arrays * x.nbytes / seconds(lambda compiled=compiled, x=x, y=y: compiled(x, y))
            print(f"| {name} | {dtype} | {speed / 1e9:.0f} | {speed / copying:.0%} |", flush=True)


if __name__ == "__main__":
    main()
