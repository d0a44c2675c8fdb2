"""Metrics by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mycena.common.errors import bad_call
from mycena.train.metrics import averages, classes, confusion, similarity, surfaces
from mycena.train.metrics.base import Metric

__all__ = ["get_metric_fn", "get_metrics", "names"]

_METRICS: dict[str, Callable[..., Any]] = {
    "F1": classes.F1,
    "acc": classes.Accuracy,
    "accuracy": classes.Accuracy,
    "auc": classes.auc,
    "bleu_score": similarity.BleuScore,
    "confusion_matrix": confusion.ConfusionMatrix,
    "confusion_matrix_metric": confusion.ConfusionMatrixMetric,
    "cosine_similarity": similarity.CosineSimilarity,
    "dice": averages.Dice,
    "hausdorff_distance": surfaces.HausdorffDistance,
    "loss": averages.Loss,
    "mae": averages.MAE,
    "mean_surface_distance": surfaces.MeanSurfaceDistance,
    "mse": averages.MSE,
    "occlusion_sensitivity": similarity.OcclusionSensitivity,
    "perplexity": averages.Perplexity,
    "precision": classes.Precision,
    "recall": classes.Recall,
    "roc": classes.ROC,
    "root_mean_square_distance": surfaces.RootMeanSquareDistance,
    "top_1_accuracy": classes.Top1CategoricalAccuracy,
    "top_5_accuracy": classes.Top5CategoricalAccuracy,
    "topk": classes.TopKCategoricalAccuracy,
}


def names() -> list[str]:
    """The names that `get_metric_fn` knows."""
    return sorted(_METRICS)


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Any:
    """A new metric, by its name in any letter case."""
    for known, kind in _METRICS.items():
        if known.lower() == str(name).lower():
            return kind(*args, **kwargs)
    raise bad_call(KeyError, "get_metric_fn", f"the name must be one of {names()}, but got {name!r}.")


def get_metrics(metrics: Any) -> dict[str, Metric] | None:
    """A dict of metrics, from a dict of them or a collection of their names."""
    if isinstance(metrics, set | list | tuple):
        # A set's order changes from run to run.
        return {name: get_metric_fn(name) for name in (sorted(metrics) if type(metrics) is set else metrics)}
    if metrics is None or (
        isinstance(metrics, dict)
        and all(isinstance(name, str) and isinstance(each, Metric) for name, each in metrics.items())
    ):
        return metrics
    message = (
        f"'metrics' must be a dict from names to Metric objects, or a set of names, but got {metrics!r}."
    )
    raise bad_call(TypeError, "get_metrics", message)
