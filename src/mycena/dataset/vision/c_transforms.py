"""MindSpore 1.x's transforms of arrays. They are today's, but for the meaning of `Decode`'s argument."""

from __future__ import annotations

from mycena.dataset.vision import *  # noqa: F403
from mycena.dataset.vision import codecs
from mycena.nn.arguments import refusal


class Decode(codecs.Decode):  # type: ignore[no-redef]
    """The bytes of an image file as an array of RGB pixels."""

    def __init__(self, rgb: bool = True) -> None:
        if not rgb:
            raise refusal(self, "only RGB is supported: follow it with ConvertColor.")
        super().__init__()
