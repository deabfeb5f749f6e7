"""Precision and recall along the ranked detections."""

from collections.abc import Iterator

import numpy as np

from lightning_det.metrics.matching import Comparison

CONFIDENCES = np.linspace(0, 1, 1000)


def class_curves(
    comparison: Comparison, used: np.ndarray, hits: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """For each class with objects: its label, scores [N], and precision and recall [thresholds, N]."""
    for label in np.flatnonzero(counts).tolist():
        rows = np.flatnonzero(used & (comparison.labels == label))
        found = hits[:, rows].cumsum(1)
        yield label, comparison.scores[rows], found / np.arange(1, len(rows) + 1), found / counts[label]


def envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]


def at_best_f1(comparison: Comparison, used: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each class's precision and recall (NaN without objects) at the one confidence of best smoothed mean F1."""
    counts = comparison.object_counts()
    precision, recall = np.zeros((2, len(counts), len(CONFIDENCES)))
    for label, scores, precisions, recalls in class_curves(comparison, used, hits[None], counts):
        if len(scores):
            precision[label] = np.interp(-CONFIDENCES, -scores, precisions[0], left=1)
            recall[label] = np.interp(-CONFIDENCES, -scores, recalls[0], left=0)
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).sum(0)
    reach = len(CONFIDENCES) // 20
    best = np.convolve(np.pad(f1, reach, "edge"), np.ones(2 * reach + 1), "valid").argmax()
    return (
        np.where(counts, precision[:, best], np.nan),
        np.where(counts, recall[:, best], np.nan),
        float(CONFIDENCES[best]),
    )


def mean_or_none(values: np.ndarray | float) -> float | None:
    """The mean of the defined values; NaN marks the others."""
    defined = np.asarray(values)[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None
