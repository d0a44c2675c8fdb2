"""Train LeNet on a folder of MNIST-format files, such as MNIST or Fashion-MNIST, and print its test accuracy.

The four files may be gzipped or not, and anywhere below the folder.
"""

import argparse
import math
import sys

import mindspore
import numpy as np
from mindspore import dataset, nn, train
from mindspore.dataset import transforms, vision

SIDE = 28


def last_label(data):
    batches = data.project("label").batch(10000).create_tuple_iterator(output_numpy=True)
    return max(int(labels.max()) for (labels,) in batches)


def load(folder):
    """The training set, the test set, and the number of classes."""
    sets = [dataset.MnistDataset(folder, usage, shuffle=usage == "train") for usage in ("train", "test")]
    for data in sets:
        shapes = data.output_shapes()
        if shapes[:1] != [[SIDE, SIDE, 1]]:
            raise ValueError(f"LeNet needs {SIDE}x{SIDE} images, but a set has the shapes {shapes}")
    last, last_tested = map(last_label, sets)
    if last_tested > last:
        raise ValueError(f"the sets do not match: only the t10k labels go up to {last_tested}")
    return *sets, last + 1


def batched(data, batch_size, drop_remainder=False):
    data = data.map([vision.Rescale(1 / 127.5, -1), vision.HWC2CHW()], "image")
    return data.map(transforms.TypeCast(mindspore.int32), "label").batch(batch_size, drop_remainder)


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

    def construct(self, x):
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the data set is")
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
        training, test, classes = load(options.folder)
    except (RuntimeError, ValueError) as error:
        sys.exit(f"error: {str(error).splitlines()[0]}")

    mindspore.set_seed(options.seed)
    batches = batched(training, min(options.batch_size, len(training)), drop_remainder=True)
    network = LeNet(classes)
    rates = np.linspace(options.learning_rate, 0, options.epochs * len(batches), endpoint=False)
    optimizer = nn.Adam(network.trainable_params(), rates.tolist())
    model = train.Model(network, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})
    model.train(options.epochs, batches, train.LossMonitor(len(batches)))
    print(f"Test accuracy: {model.eval(batched(test, 500))['accuracy']:.2%} on {len(test)} images")


if __name__ == "__main__":
    main()
