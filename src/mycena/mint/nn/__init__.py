"""Cells under PyTorch's names and signatures."""

from mycena import nn as _nn
from mycena.mint.nn import functional
from mycena.mint.nn.plain import *
from mycena.mint.nn.weighted import *
from mycena.nn import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    BCELoss,
    Cell,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    Dropout2d,
    Flatten,
    Identity,
    L1Loss,
    Linear,
    LogSigmoid,
    MaxUnpool2d,
    Mish,
    MSELoss,
    NLLLoss,
    PixelShuffle,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
    Sigmoid,
    SoftMarginLoss,
    Tanh,
    ZeroPad1d,
    ZeroPad2d,
    ZeroPad3d,
)

AvgPool1d = _nn.AvgPool1dExt
AvgPool2d = _nn.AvgPool2dExt
AvgPool3d = _nn.AvgPool3dExt
Dropout = _nn.DropoutExt
Embedding = _nn.EmbeddingExt
Hardshrink = _nn.HShrink
Hardsigmoid = _nn.HSigmoid
Hardswish = _nn.HSwish
LayerNorm = _nn.LayerNormExt
LogSoftmax = _nn.LogSoftmaxExt
MaxPool2d = _nn.MaxPool2dExt
PReLU = _nn.PReLUExt
SELU = _nn.SeLU
Softshrink = _nn.SoftShrink
