"""Time data pipelines on Mycena and, given a Python that has it, on MindSpore.

    python benchmarks/pipeline.py [--mindspore PYTHON] [--workers 2] [CASE ...]

Both run the same code on the same generated files, one after the other, in processes of their own.
"""

import argparse
import importlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

IMAGES = 256
MEAN, DEVIATION = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def photo(generator, height=375, width=500):
    """Noise whose spectrum falls with frequency like a photograph's, with smoother colour and edges."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width
    planes = []
    for slope, contrast in ((1.25, 50), (1.7, 14), (1.7, 14)):
        noise = np.fft.rfft2(generator.standard_normal((height, width)))
        plane = np.fft.irfft2(noise / frequency**slope, (height, width))
        planes.append((plane - plane.mean()) / plane.std() * contrast + 128)
    planes[0] += 25 * np.sign(planes[1] - 128)
    return np.dstack(planes).clip(0, 255).astype(np.uint8)


def write_images(folder, quality):
    """JPEGs of ImageNet's usual size. Gives their mean length in bytes."""
    image_module, generator, total = importlib.import_module("PIL.Image"), np.random.default_rng(0), 0
    photos = [photo(generator) for _ in range(16)]
    for number in range(IMAGES):
        pixels = np.roll(photos[number % 16], 24 * (number // 16), axis=1)
        content = io.BytesIO()
        image_module.frombytes("YCbCr", (500, 375), pixels.tobytes()).save(content, "JPEG", quality=quality)
        path = Path(folder, f"class{number % 8}", f"{number}.JPEG")
        path.parent.mkdir(exist_ok=True)
        total += path.write_bytes(content.getvalue())
    return total / IMAGES


def imagenet(ds, folder, workers):
    vision = ds.vision
    transforms = [
        vision.Decode(),
        vision.RandomResizedCrop(224),
        vision.RandomHorizontalFlip(),
        vision.Normalize(MEAN, DEVIATION),
        vision.HWC2CHW(),
    ]
    source = ds.ImageFolderDataset(folder, num_parallel_workers=workers)
    return source.map(transforms, "image", num_parallel_workers=workers).batch(32)


def _small_images(ds, side, channels):
    images = np.random.default_rng(0).integers(256, size=(8192, side, side, channels), dtype=np.uint8)
    return ds.NumpySlicesDataset((images, np.arange(8192, dtype=np.uint32) % 10), ["image", "label"])


def mnist(ds, folder, workers):
    vision = ds.vision
    transforms = [vision.Resize((32, 32)), vision.Rescale(1 / 255, 0), vision.Normalize([0.13], [0.31])]
    data = _small_images(ds, 28, 1).map(
        [*transforms, vision.HWC2CHW()], "image", num_parallel_workers=workers
    )
    return data.map(ds.transforms.TypeCast("int32"), "label").batch(64)


def cifar(ds, folder, workers):
    vision = ds.vision
    transforms = [vision.RandomCrop(32, 4), vision.RandomHorizontalFlip(), vision.Normalize(MEAN, DEVIATION)]
    data = _small_images(ds, 32, 3).map(
        [*transforms, vision.HWC2CHW()], "image", num_parallel_workers=workers
    )
    return data.batch(64)


def arrays(ds, folder, workers):
    return _small_images(ds, 32, 1).batch(64)


def generator(ds, folder, workers):
    rows = [(np.zeros((1, 32, 32), np.float32), number % 10) for number in range(8192)]
    return ds.GeneratorDataset(rows, ["image", "label"]).batch(64)


CASES = {case.__name__: case for case in (imagenet, mnist, cifar, arrays, generator)}


def rate(dataset, seconds):
    """Images per second in the best of four spells, after one in which workers start and kernels compile."""
    batches, rates = dataset.repeat().create_tuple_iterator(num_epochs=1), []
    next(batches)
    for _ in range(5):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds / 4:
            count += next(batches)[0].shape[0]
        rates.append(count / elapsed)
    return max(rates[1:])


def measure(python, package, folder, options):
    command = [python, Path(__file__).resolve(), *options.cases, "--child", package, folder]
    command += ["--workers", str(options.workers), "--seconds", str(options.seconds)]
    # MindSpore leaves files in its working folder.
    with tempfile.TemporaryDirectory() as scratch:
        output = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--mindspore", metavar="PYTHON", help="a Python that has MindSpore")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--quality", type=int, default=95, help="of the JPEGs")
    parser.add_argument("--seconds", type=float, default=4, help="to time each case for")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    if options.child:
        package, folder = options.child
        ds = importlib.import_module(f"{package}.dataset")
        datasets = {name: CASES[name](ds, folder, options.workers) for name in options.cases}
        print(json.dumps({name: rate(dataset, options.seconds) for name, dataset in datasets.items()}))
        return
    with tempfile.TemporaryDirectory() as folder:
        size = write_images(folder, options.quality)
        print(f"Images per second with {options.workers} workers. JPEGs of {size / 1e3:.0f} kB.")
        ours = measure(sys.executable, "mycena", folder, options)
        theirs = measure(options.mindspore, "mindspore", folder, options) if options.mindspore else {}
    for name, speed in ours.items():
        beside = f"  MindSpore {theirs[name]:9,.0f}  {speed / theirs[name]:6.2f}x" if theirs else ""
        print(f"{name:10} Mycena {speed:10,.0f}{beside}")


if __name__ == "__main__":
    main()
