"""What the tests of pipelines share."""

import io

import numpy as np
from PIL import Image

import mycena.dataset as ds


def numbers(count, **options):
    return ds.NumpySlicesDataset(np.arange(count), ["n"], **{"shuffle": False, **options})


def stream(count):
    return ds.GeneratorDataset(lambda: iter(range(count)), ["n"])


def drained(iterator):
    return [[value.tolist() for value in row] for row in iterator]


def rows(dataset):
    return drained(dataset.create_tuple_iterator(output_numpy=True))


def column(dataset):
    return [row[0] for row in rows(dataset)]


def picture(seed=0, height=48, width=64):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
