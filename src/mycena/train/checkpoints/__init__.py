"""Checkpoints: MindSpore's `.ckpt` and safetensors.

Both formats are a few header fields around raw elements, so they are read and written directly. Each tensor
then moves between the file and its own memory in one step, where a parser would hold a second copy of all.
"""

from mycena.train.checkpoints.loading import *
from mycena.train.checkpoints.matching import *
from mycena.train.checkpoints.saving import *
