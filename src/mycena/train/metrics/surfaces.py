"""Distances between the outlines of a predicted and a true segmentation."""

from __future__ import annotations

from typing import Any

import numpy as np

from mycena.common.extras import optional
from mycena.nn.arguments import choice, flag, number
from mycena.train.metrics.base import Metric, rearrange_inputs

__all__ = ["HausdorffDistance", "MeanSurfaceDistance", "RootMeanSquareDistance"]

ndimage = optional("scipy.ndimage", "science")


class _SurfaceDistance(Metric):
    """Takes y_pred, y and the label to outline. The figure is that of the last update."""

    crop = False

    def __init__(self, symmetric: bool = False, distance_metric: str = "euclidean") -> None:
        self.symmetric = flag(self, "symmetric", symmetric)
        metrics = ("euclidean", "chessboard", "taxicab")
        self.distance_metric = choice(self, "distance_metric", distance_metric, metrics)
        self.clear()

    def clear(self) -> None:
        self._outlines: list[np.ndarray] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, true, label = self._arrays(inputs, "y_pred", "y", "label_idx")
        self._require_same_shape(predicted, true)
        masks = [predicted == label, true == label]
        self._require(masks[0].any() or masks[1].any(), f"neither y_pred nor y holds the label {label}.")
        if self.crop:
            (box,) = ndimage.find_objects((masks[0] | masks[1]).astype(np.int8))
            masks = [np.atleast_1d(mask[box].squeeze()) for mask in masks]
        self._outlines = [mask & ~ndimage.binary_erosion(mask) for mask in masks]

    def _directed(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        if not start.any() or not end.any():
            return np.array([np.inf])
        if self.distance_metric == "euclidean":
            return ndimage.distance_transform_edt(~end)[start]
        return ndimage.distance_transform_cdt(~end, self.distance_metric)[start].astype(np.float64)

    def _distances(self) -> list[np.ndarray]:
        """From each point of the predicted outline to the true one, and if symmetric, the other way too."""
        self._require_updated(self._outlines)
        pairs = [self._outlines, self._outlines[::-1]][: 1 + self.symmetric]
        return [self._directed(*pair) for pair in pairs]


class HausdorffDistance(_SurfaceDistance):
    """The greatest distance from one outline to the other, or a percentile of the distances."""

    def __init__(
        self,
        distance_metric: str = "euclidean",
        percentile: float | None = None,
        directed: bool = False,
        crop: bool = True,
    ) -> None:
        super().__init__(not flag(self, "directed", directed), distance_metric)
        self.percentile = None if percentile is None else number(self, "percentile", percentile, "[0, 100]")
        self.crop = flag(self, "crop", crop)

    def eval(self) -> Any:
        return max(
            each.max()
            if self.percentile is None or np.isinf(each[0])
            else np.percentile(each, self.percentile)
            for each in self._distances()
        )


class MeanSurfaceDistance(_SurfaceDistance):
    """The mean distance from the predicted outline to the true one. If symmetric, the mean of both ways."""

    def eval(self) -> Any:
        return np.mean([each.mean() for each in self._distances()])


class RootMeanSquareDistance(_SurfaceDistance):
    """The root mean square distance from the predicted outline to the true one, or both ways."""

    def eval(self) -> Any:
        return np.sqrt(np.mean([np.square(each).mean() for each in self._distances()]))
