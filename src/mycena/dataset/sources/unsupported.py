"""Names that programs import, and that say what is missing when they are used."""

from __future__ import annotations

from typing import Any

from mycena.dataset.operations import Dataset
from mycena.nn.arguments import refusal

__all__ = ["DatasetCache", "MindDataset", "OBSMindDataset", "TFRecordDataset"]


class _Unsupported:
    _what = "MindRecord files are"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        message = f"{self._what} not supported yet. A GeneratorDataset can feed rows from any reader."
        raise refusal(self, message, NotImplementedError)


class MindDataset(_Unsupported, Dataset):
    """Not supported yet."""


class OBSMindDataset(MindDataset):
    """Not supported yet."""


class TFRecordDataset(_Unsupported, Dataset):
    """Not supported yet."""

    _what = "TFRecord files are"


class DatasetCache(_Unsupported):
    """Not supported yet."""

    _what = "the cache server is"
