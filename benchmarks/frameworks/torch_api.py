"""PyTorch."""

from functools import partial

import torch
from torch.nn import functional

from frameworks.channels_first import ChannelsFirst


class Framework(ChannelsFirst):
    def __init__(self, package, compile):
        self.compiled = torch.compile if compile else lambda function: function
        self.tensor, self.dense = torch.from_numpy, functional.linear
        self.relu, self.sigmoid, self.tanh = torch.relu, torch.sigmoid, torch.tanh
        self.gelu = partial(functional.gelu, approximate="tanh")
        self.softmax = partial(torch.softmax, dim=-1)
        self.max_pool = partial(functional.max_pool2d, kernel_size=2)
        self.cross_entropy = functional.cross_entropy
        self.upsample = partial(functional.interpolate, scale_factor=2)

    def use_gpu(self):
        torch.set_default_device("cuda")
        torch.backends.cudnn.allow_tf32 = False
        self.tensor = lambda array: torch.from_numpy(array).cuda()
        return torch.cuda.synchronize

    def gradient(self, loss):
        forward = self.compiled(loss)
        return lambda x, *others: torch.autograd.grad(forward(x.requires_grad_(), *others), x)[0]

    def join_channels(self, first, second):
        return torch.cat((first, second), 1)

    def sum_rows(self, x, rows, count):
        return x.new_zeros(count, x.shape[1]).index_add(0, rows, x)

    def array(self, tensor):
        return tensor.detach().cpu().numpy()

    def lookup(self, table, rows):
        return functional.embedding(rows, table)

    def layer_norm(self, x, scale, shift):
        return functional.layer_norm(x, scale.shape, scale, shift)

    def convolve(self, x, kernel, stride, padding, groups):
        return functional.conv2d(x, kernel, None, stride, padding, 1, groups)

    def batch_norm(self, channels, training):
        mean, variance = torch.zeros(channels), torch.ones(channels)
        return lambda x, scale, shift: functional.batch_norm(x, mean, variance, scale, shift, training)

    def predictor(self, network, arrays):
        weights = list(map(self.tensor, arrays))
        return torch.no_grad()(partial(self.compiled(network), weights))

    def trainer(self, loss, arrays, method, rate):
        weights = [torch.nn.Parameter(self.tensor(array)) for array in arrays]
        make = torch.optim.Adam if method == "adam" else partial(torch.optim.SGD, momentum=0.9)
        optimizer, forward = make(weights, rate, fused=True), self.compiled(loss)

        def step(batch, labels):
            optimizer.zero_grad()
            value = forward(weights, batch, labels)
            value.backward()
            optimizer.step()
            return value

        return step
