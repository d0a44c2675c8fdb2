"""Images with annotations: COCO and Pascal VOC."""

from __future__ import annotations

import functools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from mycena.dataset.pipeline.context import Context
from mycena.dataset.pipeline.steps import PipelineError, Step
from mycena.dataset.sources.base import ImageFiles, existing_folder, lines_of, text_of
from mycena.dataset.sources.folders import class_numbers
from mycena.nn.arguments import choice, flag, refusal

__all__ = ["CocoDataset", "VOCDataset"]


class _Sample(NamedTuple):
    image: str
    name: str
    annotations: Sequence[Any]
    """For each further column its value, or for an image, its path."""


class _Annotated(ImageFiles):
    extra_metadata: bool
    _names: Sequence[str]

    def _load(self) -> tuple[list[_Sample], dict[str, Any]]:
        """The samples, and the class indexing."""
        raise NotImplementedError

    @functools.cached_property
    def _loaded(self) -> tuple[list[_Sample], dict[str, Any]]:
        return self._load()

    def _row(self, index: int) -> Sequence[Any]:
        image, name, annotations = self._loaded[0][index]
        row = [self._bytes(x) if isinstance(x, str) else x.copy() for x in (image, *annotations)]
        return [*row, np.array(name)] if self.extra_metadata else row

    def _contents(self, context: Context) -> tuple[int, Sequence[str], Sequence[Step]]:
        names = ["image", *self._names, *["_meta-filename"] * self.extra_metadata]
        return self._read(context, [sample.image for sample in self._loaded[0]], names, self._row)

    def get_class_indexing(self) -> dict[str, Any]:
        return dict(self._loaded[1])


def _counts(numbers: Sequence[Any]) -> np.ndarray:
    """A column of uint32. Areas have fractions, which are dropped."""
    return np.array([[int(number)] for number in numbers], np.uint32).reshape(-1, 1)


def _coco_column(name: str, objects: list[dict[str, Any]]) -> np.ndarray:
    if name == "captions":
        return np.array([[each["caption"]] for each in objects], str)
    if name == "iscrowd":
        return _counts([each.get(name, 0) for each in objects])
    found = [each[name] for each in objects]
    if name == "segmentation":
        rows = [row for each in found for row in ([each["counts"]] if isinstance(each, dict) else each)]
        if any(isinstance(row, str) for row in rows):
            raise ValueError("masks in compressed run-length encoding are not supported")
        width = max(map(len, rows), default=0)
        return np.array([[*row, *[-1] * (width - len(row))] for row in rows], np.float32).reshape(
            len(rows), width
        )
    if name not in ("bbox", "keypoints"):
        return _counts(found)
    array = np.array(found, np.float32)
    if not np.isfinite(array).all():
        raise ValueError(f"'{name}' holds something that is not a number")
    return array.reshape(len(found), 4 if name == "bbox" else -1)


_COCO_TASKS = {
    "Detection": ("bbox", "category_id", "iscrowd"),
    "Stuff": ("segmentation", "iscrowd"),
    "Keypoint": ("keypoints", "num_keypoints"),
    "Panoptic": ("bbox", "category_id", "iscrowd", "area"),
    "Captioning": ("captions",),
}


class CocoDataset(_Annotated):
    """The images that have annotations in a COCO file. Each column but "image" has a row for each object.

    `task` chooses those columns: "Detection" has bbox, category_id and iscrowd, and "Panoptic" area as well;
    "Stuff" has segmentation and iscrowd; "Keypoint" keypoints and num_keypoints; "Captioning" captions.
    `extra_metadata` adds "_meta-filename", which iterators give once it is renamed.
    """

    def __init__(
        self,
        dataset_dir: str,
        annotation_file: str,
        task: str = "Detection",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        self._reading(decode, decrypt)
        self.dataset_dir = existing_folder(self, dataset_dir)
        if not os.path.isfile(annotation_file):
            raise refusal(self, f"{annotation_file} is not a file.")
        self.annotation_file = Path(annotation_file).absolute()
        self.task = choice(self, "task", task, _COCO_TASKS)
        self.extra_metadata = flag(self, "extra_metadata", extra_metadata)
        self._names = _COCO_TASKS[task]

    def _samples(self, document: dict[str, Any]) -> list[_Sample]:
        objects: dict[str, list[Any]] = defaultdict(list)
        for each in document["annotations"]:
            objects[str(each["image_id"])] += each["segments_info"] if self.task == "Panoptic" else [each]
        if unknown := objects.keys() - {str(image["id"]) for image in document["images"]}:
            raise ValueError(f"an annotation is for the image {min(unknown)}, which is not listed")
        samples = []
        for image in document["images"]:
            if own := objects.get(str(image["id"])):
                name = image["file_name"].replace("\\", "/")
                columns = [_coco_column(column, own) for column in self._names]
                samples.append(
                    _Sample(os.path.join(self.dataset_dir, name), os.path.splitext(name)[0], columns)
                )
        if not samples:
            raise ValueError("no image has annotations")
        return samples

    def _load(self) -> tuple[list[_Sample], dict[str, Any]]:
        try:
            document = json.loads(text_of(self.annotation_file))
            extra = ["isthing"] * (self.task == "Panoptic")
            classes = {
                each["name"]: [each[key] for key in ("id", *extra)] for each in document.get("categories", ())
            }
            return self._samples(document), classes
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise PipelineError(
                f"{self.annotation_file} is not COCO annotations for {self.task}: {reason}."
            ) from None


def _voc_objects(path: str) -> list[tuple[str, list[float], int, int]]:
    def field(node: ElementTree.Element, name: str, default: str | None = None) -> str:
        text = (node.findtext("/".join("{*}" + part for part in name.split("/"))) or "").strip() or default
        if text is None:
            raise ValueError(f"an object has no {name}")
        return text

    def switch(node: ElementTree.Element, name: str) -> int:
        text = field(node, name, "0").lower()
        return int(text == "true" if text in ("true", "false", "unspecified") else float(text))

    try:
        root = ElementTree.parse(path).getroot()
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"its root is <{root.tag}>")
        found = []
        for node in root.iterfind("{*}object"):
            left, top, right, bottom = (
                float(field(node, f"bndbox/{x}")) for x in ("xmin", "ymin", "xmax", "ymax")
            )
            if not (left <= right and top <= bottom):
                raise ValueError(f"the box {left, top, right, bottom} ends before it starts")
            box = [left, top, right - left, bottom - top]
            found.append((field(node, "name"), box, switch(node, "difficult"), switch(node, "truncated")))
        return found
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise PipelineError(f"{path} is not a VOC annotation: {error}.") from None


class VOCDataset(_Annotated):
    """A Pascal VOC folder. "Segmentation" has the columns image and target, which is an image too.

    "Detection" has image, bbox (x, y, width, height), label, difficult and truncate. With `class_indexing`,
    only those classes, and the images that have them, are taken. `usage` names a list under ImageSets.
    """

    def __init__(
        self,
        dataset_dir: str,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: dict[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        self._reading(decode, decrypt)
        self.dataset_dir = existing_folder(self, dataset_dir)
        self.task = choice(self, "task", task, ("Segmentation", "Detection"))
        self.class_indexing = class_numbers(self, class_indexing)
        self.extra_metadata = flag(self, "extra_metadata", extra_metadata)
        self._list = (
            self.dataset_dir / "ImageSets" / ("Main" if task == "Detection" else task) / f"{usage}.txt"
        )
        if not self._list.is_file():
            raise refusal(self, f"{self._list} is not a file.")
        self._names = ("bbox", "label", "difficult", "truncate")
        if task == "Segmentation":
            self._names, self._encoded = ("target",), ("image", "target")
            if class_indexing:
                raise refusal(self, "'class_indexing' applies only to detection.")

    def _paths(self, folder: str, names: Sequence[str], *endings: str) -> list[str]:
        """The file for each name, with any of the endings in any letter case."""
        place = self.dataset_dir / folder
        files = [os.path.splitext(file) for file in sorted(os.listdir(place))] if place.is_dir() else []
        known = {stem: stem + own for ending in endings[::-1] for stem, own in files if own.lower() == ending}
        paths = [os.path.join(place, known.get(name, name + endings[0])) for name in names]
        for name, path in zip(names, paths):
            if name not in known and not os.path.isfile(path):
                raise PipelineError(f"{self._list} names {name!r}, but there is no {path}.")
        return paths

    def _load(self) -> tuple[list[_Sample], dict[str, Any]]:
        names = list(map(str.strip, lines_of(self._list)))
        if not names:
            raise PipelineError(f"{self._list} names no images.")
        images = self._paths("JPEGImages", names, ".jpg", ".jpeg", ".png")
        if self.task == "Segmentation":
            targets = self._paths("SegmentationClass", names, ".png")
            return [_Sample(image, name, [target]) for image, name, target in zip(images, names, targets)], {}
        objects = list(map(_voc_objects, self._paths("Annotations", names, ".xml")))
        present = sorted({each[0] for own in objects for each in own})
        classes = self.class_indexing or {name: label for label, name in enumerate(present)}
        samples = []
        for image, name, own in zip(images, names, objects):
            if kept := [each for each in own if each[0] in classes]:
                kinds, boxes, difficult, truncated = zip(*kept)
                counts = map(_counts, ([classes[kind] for kind in kinds], difficult, truncated))
                samples.append(_Sample(image, name, [np.array(boxes, np.float32), *counts]))
        if not samples:
            raise PipelineError(f"No image in {self._list} has an object of the classes {list(classes)}.")
        return samples, classes
