"""Train a small convolutional network on scikit-learn's 8x8 digits, and print its test accuracy."""

import mindspore
import numpy as np
from mindspore import Tensor, nn
from sklearn.datasets import load_digits
from tqdm import trange

EPOCHS = 20
BATCH_SIZE = 50
TEST_SIZE = 447


def block(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2, 2)]


def main(seed=0):
    mindspore.set_seed(seed)
    generator = np.random.default_rng(seed)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    labels = digits.target.astype(np.int32)
    test, train = np.split(generator.permutation(len(labels)), [TEST_SIZE])
    batches = len(train) // BATCH_SIZE

    network = nn.SequentialCell(*block(1, 32), *block(32, 64), nn.Flatten(), nn.Dense(64 * 2 * 2, 10))
    loss_function = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = nn.Adam(network.trainable_params(), np.linspace(5e-3, 0, EPOCHS * batches).tolist())

    def forward(x, y):
        return loss_function(network(x), y)

    loss_and_gradients = mindspore.value_and_grad(forward, None, optimizer.parameters)

    @mindspore.jit
    def step(x, y):
        loss, gradients = loss_and_gradients(x, y)
        optimizer(gradients)
        return loss

    network.set_train(True)
    progress = trange(EPOCHS, desc="Training", unit="epoch")
    for _ in progress:
        chosen = generator.permutation(train)[: batches * BATCH_SIZE].reshape(batches, BATCH_SIZE)
        losses = [step(Tensor(images[batch]), Tensor(labels[batch])).item() for batch in chosen]
        progress.set_postfix(loss=f"{np.mean(losses):.3f}")

    network.set_train(False)
    predictions = network(Tensor(images[test])).argmax(1).asnumpy()
    print(f"Test accuracy: {np.mean(predictions == labels[test]):.2%} on {len(test)} images")


if __name__ == "__main__":
    main()
