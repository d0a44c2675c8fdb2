"""Training: the loop with its callbacks and metrics, and checkpoints."""

from mycena import aliases as _aliases
from mycena.amp import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager, build_train_network
from mycena.train.callbacks import *
from mycena.train.callbacks.base import _CallbackManager, _InternalCallbackParam, _set_cur_net
from mycena.train.checkpoints import *
from mycena.train.feeding import *
from mycena.train.metrics import *
from mycena.train.model import *
from mycena.train.summary import *

_aliases.install()
