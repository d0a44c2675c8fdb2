"""What to say when a program asks a public module or class for a name that it lacks."""

from __future__ import annotations

import importlib
import re
from types import ModuleType
from typing import Any

NAMESPACES = (
    "nn", "ops", "numpy", "mint", "mint.nn", "mint.nn.functional", "mint.linalg", "mint.special",
    "mint.optim", "amp", "train", "common.initializer", "dataset", "dataset.transforms", "dataset.vision",
    "dataset.text", "communication",
)  # fmt: skip
"""The public modules, besides the package itself."""

# A pattern of MindSpore's names -> what to use in their place.
_SUBSTITUTES = {
    r"CustomOpBuilder|\w+RegOp|PyExecute": "ops.Custom",
    r"PagedAttention\w*|\w+_(flash|fusion|infer)_attention\w*": "ops.flash_attention_score",
    r"ApplyRotaryPosEmb": "ops.rotary_position_embedding",
    r"BasicLSTMCell": "nn.LSTMCell",
    r"CombinedNonMaxSuppression": "ops.NonMaxSuppressionV3 for each class",
    r"DeformableOffsets": "ops.deformable_conv2d",
    r"FusedAdaFactor\w*": "nn.AdaFactor",
    r"FusedWeightScaleApplyMomentum": "nn.Momentum",
    r"GeSwitch|Merge|geswitch|merge": "Python's if",
    r"Morph": "a Cell with a bprop method",
    r"J": "mindspore.grad",
    r"CopyWithSlice|SelectView|SliceGetItem|\w+_setitem": "Python's indexing",
    r"augassign_\w+|scalar_ne|tuple_div": "Python's operators",
    r"(coo|csr|row)_tensor_get_\w+": "the sparse tensor's attributes",
    r"typeof|hastype": "Tensor.dtype and isinstance",
    r"stop_gradient_": "ops.stop_gradient",
    r"npu_gelu": "ops.gelu",
    r"conv_tbc": "ops.conv1d",
    r"addr_": "ops.addr",
    r"batch_norm_\w+": "ops.batch_norm",
    r"Symbol": "None for an extent that varies",
    r"swap_tensors": "Tensor.assign_value",
    r"(untyped_)?storage|UntypedStorage": "Tensor.asnumpy",
    r"to_|offload\w*": "Tensor.move_to",
    r"delete_": "del",
    r"requires_grad_": "Parameter.requires_grad",
    r"hooks|remove_hook": "the handle that register_hook gives",
    r"\w+Dataset": "dataset.GeneratorDataset with a reader of your own",
    r"(Jieba|SentencePiece|UnicodeScript)Tokenizer": "dataset.text.PythonTokenizer",
}
_INTERNAL = re.compile(r"(\w+?)(_ext|_view|_ext_view)")


def _refusal(owner: str, name: str) -> AttributeError:
    advice = [f" Use {other} instead." for names, other in _SUBSTITUTES.items() if re.fullmatch(names, name)]
    return AttributeError(f"{owner} has no attribute {name!r}: Mycena does not provide it.{''.join(advice)}")


class _Absent:
    """Stands for one missing attribute of a class. A `__getattr__` would slow down reading all the others."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise _refusal(f"{owner.__name__!r} object", self.name)


def mark_absent(owner: type, names: str) -> None:
    """Make reading each of `names` from a class or its instances say that Mycena lacks it."""
    for name in names.split():
        setattr(owner, name, _Absent(name))


def resolve_or_refuse(module: ModuleType, name: str) -> Any:
    """The last resort of a module's `__getattr__`."""
    if module.__name__ == "mycena.ops" and (internal := _INTERNAL.fullmatch(name)):
        # MindSpore defines the functions of `mint` inside `ops`, where programs have found them.
        for home in ("mycena.mint", "mycena.mint.nn.functional"):
            if found := vars(importlib.import_module(home)).get(internal[1]):
                return found
    raise _refusal(f"module {module.__name__!r}", name)
