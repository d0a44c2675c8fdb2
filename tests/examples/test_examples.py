import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments):
    command = [sys.executable, "-m", "mycena", "run", EXAMPLES / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def accuracy(result):
    assert result.returncode == 0, result.stderr
    assert "runs eagerly" not in result.stderr
    return float(re.search(r"Test accuracy: ([\d.]+)%", result.stdout)[1])


def idx(array):
    array = np.asarray(array, np.uint8)
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def stripes(count):
    """Noisy images with a bright row, whose position is the class, as the contents of two files."""
    generator = np.random.default_rng(count)
    images, labels = generator.integers(0, 100, (count, 28, 28)), np.arange(count) % 4
    images[np.arange(count), 4 + 6 * labels] = 255
    return idx(images), idx(labels)


(IMAGES, LABELS), (TEST_IMAGES, TEST_LABELS) = stripes(200), stripes(30)
FILES = {
    "train-images-idx3-ubyte.gz": gzip.compress(IMAGES),
    "train-labels.idx1-ubyte": LABELS,
    "raw/T10K-Images-IDX3-ubyte.GZ": TEST_IMAGES,
    "raw/t10k-labels-idx1-ubyte/t10k-labels-idx1-ubyte": TEST_LABELS,
    "raw/t10k-labels-idx1-ubyte.gz": gzip.compress(TEST_LABELS),
    "._train-images-idx3-ubyte.gz": b"stray",
    "train-images-idx3-ubyte.gz.md5": b"stray",
}


def filled(folder, changes):
    for name, content in (FILES | changes).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return folder


def test_digits():
    assert accuracy(run("digits.py")) >= 97


def test_lenet_reads_an_untidy_folder_and_learns(tmp_path):
    assert accuracy(run("lenet.py", filled(tmp_path, {}), "--batch-size", "16")) >= 95


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"train-labels.idx1-ubyte": None}, "train-labels-idx1-ubyte is missing"),
        ({"train-labels.idx1-ubyte": b""}, "ends within its header"),
        ({"train-labels.idx1-ubyte": LABELS[:-1]}, "is truncated: its header promises 200"),
        ({"train-images-idx3-ubyte.gz": gzip.compress(IMAGES)[:-100]}, "is truncated"),
        ({"train-labels.idx1-ubyte": IMAGES}, "not an IDX file of labels"),
        ({"other/t10k-labels-idx1-ubyte": LABELS}, "is ambiguous"),
        ({"train-labels.idx1-ubyte": TEST_LABELS}, "200 images but 30 labels"),
        ({"train-labels.idx1-ubyte": idx(np.zeros(200))}, "labels go up to 3"),
        ({"train-images-idx3-ubyte.gz": idx(np.zeros((200, 8, 8)))}, "needs 28x28"),
    ],
)
def test_lenet_names_what_is_wrong_with_the_files(tmp_path, changes, words):
    result = run("lenet.py", filled(tmp_path, changes))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert words in line
