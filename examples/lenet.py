"""Train LeNet on a folder of MNIST-format files, such as MNIST or Fashion-MNIST, and print its test accuracy.

The four files may be gzipped or not, and anywhere below the folder.
"""

import argparse
import gzip
import math
import re
import sys
import zlib
from pathlib import Path

import mindspore
import numpy as np
from mindspore import Tensor, nn
from tqdm import tqdm

SIDE = 28
FILE_NAME = re.compile(r"(train|t10k)-(images[-.]idx3|labels[-.]idx1)-ubyte(\.gz)?", re.IGNORECASE)


class DataError(Exception):
    """The folder does not hold a usable data set."""


def read_idx(path, rank):
    """The array of unsigned bytes, with `rank` axes, in an IDX file."""
    try:
        content = path.read_bytes()
        # The name is no guide: browsers unpack a download and leave it called .gz.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is truncated or unreadable: {error}") from None
    header = 4 + 4 * rank
    if len(content) < header:
        raise DataError(f"{path} is truncated: it ends within its header")
    if content[:4] != bytes([0, 0, 8, rank]):
        raise DataError(f"{path} is not an IDX file of {'images' if rank == 3 else 'labels'}")
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    found, wanted = len(content) - header, math.prod(shape)
    if found != wanted:
        fault = "is truncated" if found < wanted else "is too long"
        raise DataError(f"{path} {fault}: its header promises {wanted} bytes of data, and there are {found}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def read_one(paths, name, rank):
    """The array that `paths` agree on. A packed file often lies beside its unpacked copy."""
    first, *others = paths
    array = read_idx(first, rank)
    for other in others:
        if not np.array_equal(array, read_idx(other, rank)):
            raise DataError(f"{name} is ambiguous: {first} and {other} differ")
    return array


def load(folder):
    """The training and the test set, each as images and labels."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    files = sorted(path for path in folder.rglob("*") if FILE_NAME.fullmatch(path.name) and not path.is_dir())
    sets = []
    for part in ("train", "t10k"):
        arrays = []
        for kind, rank in (("images", 3), ("labels", 1)):
            name = f"{part}-{kind}-idx{rank}-ubyte"
            paths = [path for path in files if path.name.lower().startswith(f"{part}-{kind}")]
            if not paths:
                raise DataError(f"{name} is missing: there is no such file, gzipped or not, below {folder}")
            arrays.append(read_one(paths, name, rank))
        images, labels = arrays
        if len(images) != len(labels):
            raise DataError(f"the {part} files do not match: {len(images)} images but {len(labels)} labels")
        if not len(images) or images.shape[1:] != (SIDE, SIDE):
            raise DataError(f"LeNet needs {SIDE}x{SIDE} images, but the {part} set has shape {images.shape}")
        sets.append((images, labels.astype(np.int32)))
    (_, train_labels), (_, test_labels) = sets
    if test_labels.max() > train_labels.max():
        raise DataError(f"the sets do not match: only the t10k labels go up to {test_labels.max()}")
    return sets


class LeNet(nn.Cell):
    def __init__(self, classes):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="same", has_bias=True)
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True)
        self.fc1 = nn.Dense(16 * 5 * 5, 120)
        self.fc2 = nn.Dense(120, 84)
        self.fc3 = nn.Dense(84, classes)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2, 2)
        self.flatten = nn.Flatten()

    def construct(self, pixels):
        x = pixels.astype(mindspore.float32).expand_dims(1) / 127.5 - 1
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


def train(network, images, labels, options):
    batch_size = min(options.batch_size, len(labels))
    batches = len(labels) // batch_size
    rates = np.linspace(options.learning_rate, 0, options.epochs * batches, endpoint=False)
    optimizer = nn.Adam(network.trainable_params(), rates.tolist())
    with_loss = nn.WithLossCell(network, nn.CrossEntropyLoss())
    loss_and_gradients = mindspore.value_and_grad(with_loss, None, optimizer.parameters)

    @mindspore.jit
    def step(x, y):
        loss, gradients = loss_and_gradients(x, y)
        optimizer(gradients)
        return loss

    network.set_train(True)
    generator = np.random.default_rng(options.seed)
    for epoch in range(1, options.epochs + 1):
        chosen = generator.permutation(len(labels))[: batches * batch_size].reshape(batches, batch_size)
        progress = tqdm(chosen, desc=f"Epoch {epoch}", unit="batch", leave=False, disable=None)
        losses = [step(Tensor(images[batch]), Tensor(labels[batch])).item() for batch in progress]
        print(f"Epoch {epoch}: loss {np.mean(losses):.4f}", flush=True)


def accuracy(network, images, labels):
    network.set_train(False)
    batches = (Tensor(images[start : start + 500]) for start in range(0, len(images), 500))
    return np.mean(np.concatenate([network(batch).argmax(1).asnumpy() for batch in batches]) == labels)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data set is")
    parser.add_argument("--epochs", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--learning-rate", type=float, default=3e-3, help="at first; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args(arguments)
    if options.epochs < 1 or options.batch_size < 1 or not 0 < options.learning_rate < math.inf:
        parser.error("--epochs, --batch-size and --learning-rate must be positive")
    if not 0 <= options.seed < 2**32:
        parser.error("--seed must be from 0 to 4294967295")
    try:
        (images, labels), (test_images, test_labels) = load(options.folder)
    except DataError as error:
        sys.exit(f"error: {error}")

    mindspore.set_seed(options.seed)
    network = LeNet(int(labels.max()) + 1)
    train(network, images, labels, options)
    print(f"Test accuracy: {accuracy(network, test_images, test_labels):.2%} on {len(test_labels)} images")


if __name__ == "__main__":
    main()
