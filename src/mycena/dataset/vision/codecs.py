"""Images to and from the bytes of files."""

from __future__ import annotations

import enum
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from mycena.common.extras import optional
from mycena.common.files import write_atomically
from mycena.dataset.transforms.base import Transform
from mycena.dataset.vision.images import Image, to_pil
from mycena.nn.arguments import flag, number, refusal

__all__ = [
    "Decode", "ImageReadMode", "ToNumpy", "ToPIL", "encode_jpeg", "encode_png", "read_file", "read_image",
    "write_file", "write_jpeg", "write_png",
]  # fmt: skip

simplejpeg = optional("simplejpeg", "vision")

MOST_PIXELS = 1 << 27
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
"""Pillow reads more, some by running other programs."""
_MARGIN = 2
"""Rows below a crop that the upsampling of its colours may read."""
_LEFTOVER = "extraneous bytes before marker"


def _check_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise ValueError(f"the image is {width}x{height}, which is more than {MOST_PIXELS} pixels.")


def _opened(content: Any) -> Any:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
        _check_size(image.height, image.width)
        image.load()
    except Image.UnidentifiedImageError:
        found = f"starts with {bytes(content[:12])!r}" if len(content) else "is empty"
        raise ValueError(f"it is damaged or not an image: the file {found}.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"the image is damaged or too large: {error}") from None
    return image


def _in_mode(image: Any, mode: str) -> Any:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, and not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert(mode)


def _jpeg_size(content: memoryview) -> tuple[int, int] | None:
    """Height and width, if it is a JPEG that needs no conversion but libjpeg-turbo's own."""
    if content[:2] != b"\xff\xd8":
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
    except (ValueError, KeyError):
        return None
    _check_size(height, width)
    return None if colours in ("CMYK", "YCCK") else (height, width)


def _jpeg(content: Any, height: int, width: int) -> np.ndarray | None:
    """The pixels, or None for an oddity that Pillow has to judge."""
    image = np.empty((height, width, 3), np.uint8)
    try:
        simplejpeg.decode_jpeg(content, buffer=image)
    except ValueError as error:
        # This complaint comes when every row is done. Many sound files draw it, as does any that is cut
        # short.
        if f"{_LEFTOVER} 0xd9" in str(error):
            return image
        if "Corrupt JPEG data" in str(error) and _LEFTOVER not in str(error):
            raise ValueError(f"the image is damaged: {error}") from None
        return None
    return image


def _content(encoded: Any) -> memoryview:
    if isinstance(encoded, np.ndarray):
        if encoded.dtype.kind != "S" and (encoded.ndim != 1 or encoded.dtype != np.uint8):
            raise ValueError(
                f"it needs the bytes of a file, but got {encoded.dtype} of shape {encoded.shape}."
            )
        encoded = np.ascontiguousarray(encoded).reshape(-1).view(np.uint8)
    return memoryview(encoded)


def decoded(encoded: Any) -> np.ndarray:
    content = _content(encoded)
    image = _jpeg(content, *size) if (size := _jpeg_size(content)) else None
    return np.array(_in_mode(_opened(content), "RGB")) if image is None else image


def _height_field(content: memoryview) -> int | None:
    """Where a whole JPEG of one scan, without restart markers, states its height."""
    at, found = 2, None
    while at + 4 < len(content) and content[at] == 0xFF and content[at + 1] not in (0xDD, 0xFF):
        if content[at + 1] == 0xC0:
            found = at + 5
        elif content[at + 1] == 0xDA:
            has_every_channel = found is not None and content[at + 4] == content[found + 4]
            return found if has_every_channel and content[-2:] == b"\xff\xd9" else None
        at += 2 + (content[at + 2] << 8 | content[at + 3])
    return None


class _Undecoded:
    """A JPEG that stands for its pixels until it is sliced. Decoding then stops below the slice."""

    ndim = 3

    def __init__(self, encoded: Any, height: int, width: int) -> None:
        self._encoded, self.shape = encoded, (height, width, 3)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return decoded(self._encoded)

    def __getitem__(self, box: tuple[slice, slice]) -> np.ndarray:
        content, rows = _content(self._encoded), box[0].stop + _MARGIN
        if rows < self.shape[0] and (field := _height_field(content)):
            shortened = bytearray(content)
            shortened[field : field + 2] = rows.to_bytes(2)
            if (image := _jpeg(shortened, rows, self.shape[1])) is not None:
                return image[box]
        return decoded(content)[box]


class Decode(Transform):
    """The bytes of an image file as RGB pixels: an array, or with `to_pil` a PIL image.

    Grey, palette, 16-bit and CMYK images are converted, and alpha is dropped. EXIF orientation is not
    applied.
    """

    def __init__(self, to_pil: bool = False) -> None:
        self.to_pil = flag(self, "to_pil", to_pil)

    def _apply(self, value: Any) -> Any:
        return to_pil(decoded(value)) if self.to_pil else decoded(value)

    def _lazily(self) -> Transform | None:
        return None if self.to_pil else DecodeLater()


class DecodeLater(Transform):
    def _apply(self, value: Any) -> Any:
        size = _jpeg_size(_content(value))
        return _Undecoded(value, *size) if size else decoded(value)


class ToPIL(Transform):
    """An array as a PIL image."""

    def _apply(self, value: Any) -> Any:
        return to_pil(value)


class ToNumpy(Transform):
    """A PIL image as an array."""

    def _apply(self, value: Any) -> np.ndarray:
        return np.array(value)


class ImageReadMode(enum.IntEnum):
    """The channels that `read_image` gives."""

    UNCHANGED = 0
    GRAYSCALE = 1
    COLOR = 2


def read_file(filename: str) -> np.ndarray:
    """A file's bytes, as uint8."""
    return np.fromfile(filename, np.uint8)


def read_image(filename: str, mode: ImageReadMode = ImageReadMode.UNCHANGED) -> np.ndarray:
    """An image file's pixels, with the channels last."""
    try:
        image = _opened(Path(filename).read_bytes())
    except ValueError as error:
        raise refusal("read_image", f"{filename}: {error}", RuntimeError) from None
    if ImageReadMode(mode) != ImageReadMode.UNCHANGED:
        image = _in_mode(image, "L" if mode == ImageReadMode.GRAYSCALE else "RGB")
    elif image.mode in ("1", "P", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGBA" if "transparency" in image.info else "RGB")
    return np.atleast_3d(np.array(image))


def _encoded(image: Any, kind: str, **options: int) -> np.ndarray:
    file = io.BytesIO()
    to_pil(image).save(file, kind, **options)
    return np.array(file.getbuffer(), np.uint8)


def encode_jpeg(image: Any, quality: int = 75) -> np.ndarray:
    """The bytes of a JPEG file, with a quality from 1 to 100."""
    return _encoded(image, "JPEG", quality=int(number("encode_jpeg", "quality", quality, "[1, 100]")))


def encode_png(image: Any, compression_level: int = 6) -> np.ndarray:
    """The bytes of a PNG file, with a compression level from 0 to 9."""
    level = int(number("encode_png", "compression_level", compression_level, "[0, 9]"))
    return _encoded(image, "PNG", compress_level=level)


def write_file(filename: str | os.PathLike[str], data: np.ndarray) -> None:
    """Write an array of uint8 as a file's bytes."""
    write_atomically(Path(filename), [_content(np.asarray(data))])


def write_jpeg(filename: str, image: Any, quality: int = 75) -> None:
    """Write an image as a JPEG file."""
    write_file(filename, encode_jpeg(image, quality))


def write_png(filename: str, image: Any, compression_level: int = 6) -> None:
    """Write an image as a PNG file."""
    write_file(filename, encode_png(image, compression_level))
