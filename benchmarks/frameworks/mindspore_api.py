"""Mycena and MindSpore, which share an API."""

import importlib

import numpy as np

from frameworks.channels_first import ChannelsFirst


class Framework(ChannelsFirst):
    def __init__(self, package, compile):
        self.ms = ms = importlib.import_module(package)
        ops = ms.ops
        # Mycena must not fall back to eager execution unnoticed.
        jit = ms.jit(fullgraph=True) if package == "mycena" else ms.jit
        self.compiled = jit if compile else lambda function: function
        self.relu, self.sigmoid, self.tanh, self.dense = ops.relu, ops.sigmoid, ops.tanh, ops.dense
        self.gelu = lambda x: ops.gelu(x, approximate="tanh")
        self.softmax = lambda x: ops.softmax(x, -1)
        self.lookup = lambda table, rows: ops.gather(table, rows, 0)
        self.max_pool = ms.nn.MaxPool2d(2, 2)
        self.cross_entropy = ms.nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
        if package == "mycena":
            self.layer_norm = lambda x, scale, shift: ops.layer_norm(x, scale.shape, scale, shift)
        else:  # MindSpore has no CPU kernel for the function.
            layer_norm = ops.LayerNorm(1, 1, 1e-5)
            self.layer_norm = lambda x, scale, shift: layer_norm(x, scale, shift)[0]
        self.convolve = lambda x, kernel, stride, padding, groups: ops.conv2d(
            x, kernel, None, stride, "pad", padding, 1, groups
        )
        self.upsample = lambda x: ops.repeat_interleave(ops.repeat_interleave(x, 2, 2), 2, 3)
        self.join_channels = lambda first, second: ops.concat((first, second), 1)
        self.sum_rows = ops.unsorted_segment_sum
        self._norms = 0

    def use_gpu(self):
        """Gives a function that waits for it. Products stay in float32, so that results can be compared."""
        self.ms.set_device("GPU")
        self.ms.device_context.gpu.op_precision.conv_allow_tf32(False)
        return self.ms.runtime.synchronize

    def tensor(self, array):
        return self.ms.Tensor(array.astype(np.int32) if array.dtype.kind == "i" else array)

    def array(self, tensor):
        self.ms.runtime.synchronize()
        return tensor.asnumpy()

    def batch_norm(self, channels, training):
        ms, self._norms = self.ms, self._norms + 1
        mean = ms.Parameter(ms.ops.zeros(channels), f"mean{self._norms}", requires_grad=False)
        variance = ms.Parameter(ms.ops.ones(channels), f"variance{self._norms}", requires_grad=False)
        batch_norm = ms.ops.batch_norm
        return lambda x, scale, shift: batch_norm(x, mean, variance, scale, shift, training)

    def gradient(self, loss):
        differentiate = self.ms.grad(loss)

        def differentiated(*operands):
            return differentiate(*operands)

        return self.compiled(differentiated)

    def parameters(self, arrays):
        ms = self.ms
        return tuple(ms.Parameter(ms.Tensor(array), f"weight{at}") for at, array in enumerate(arrays))

    def predictor(self, network, arrays):
        weights = self.parameters(arrays)

        def predict(batch):
            return network(weights, batch)

        return self.compiled(predict)

    def trainer(self, loss, arrays, method, rate):
        ms, weights = self.ms, self.parameters(arrays)
        optimizer = ms.nn.Adam(weights, rate) if method == "adam" else ms.nn.Momentum(weights, rate, 0.9)

        def forward(batch, labels):
            return loss(weights, batch, labels)

        differentiate = ms.value_and_grad(forward, None, optimizer.parameters)

        def step(batch, labels):
            value, gradients = differentiate(batch, labels)
            optimizer(gradients)
            return value

        return self.compiled(step)
