"""MindSpore 1.x's transforms of PIL images. They are today's, but for the defaults and names below."""

from __future__ import annotations

from collections.abc import Sequence

from mycena.dataset.transforms.general import Compose
from mycena.dataset.vision import codecs, mixing, numeric
from mycena.dataset.vision.augmentation import *  # noqa: F403
from mycena.dataset.vision.codecs import ToNumpy, ToPIL  # noqa: F401
from mycena.dataset.vision.colour import *  # noqa: F403
from mycena.dataset.vision.cropping import *  # noqa: F403
from mycena.dataset.vision.images import *  # noqa: F403
from mycena.dataset.vision.mixing import MixUp, RandomErasing  # noqa: F401
from mycena.dataset.vision.numeric import HWC2CHW, LinearTransformation, ToTensor, ToType  # noqa: F401
from mycena.dataset.vision.warping import *  # noqa: F403

ComposeOp = Compose


class Decode(codecs.Decode):
    """The bytes of an image file as a PIL image."""

    def __init__(self) -> None:
        super().__init__(to_pil=True)


class Normalize(numeric.Normalize):
    """`Normalize` with the channels first."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, is_hwc=False)


class NormalizePad(numeric.NormalizePad):
    """`NormalizePad` with the channels first."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], dtype: str = "float32") -> None:
        super().__init__(mean, std, dtype, is_hwc=False)


class Cutout(mixing.CutOut):
    """`CutOut` with the channels first."""

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)
