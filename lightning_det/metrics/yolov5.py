"""The `yolov5` protocol, in which the papers' tables are."""

import numpy as np

from lightning_det.metrics.caps import USUAL_CAP
from lightning_det.metrics.curves import at_best_f1, class_curves, envelope, mean_or_none
from lightning_det.metrics.matching import THRESHOLDS, Comparison, first_of_runs, rank_within

CAP = 300
RECALLS = np.linspace(0, 1, 101)


def score_yolov5(comparison: Comparison, cap: int) -> dict[str, float | None]:
    """The protocol's own cap holds unless `cap` was raised for dense images."""
    used = rank_within(comparison.images) < (cap if cap > USUAL_CAP else CAP)
    pairs = np.flatnonzero(comparison.same_class & used[comparison.pair_detection])
    picks = pairs[first_of_runs(comparison.pair_detection[pairs])]
    hits = np.zeros((len(THRESHOLDS), len(used)), bool)
    for row, threshold in zip(hits, THRESHOLDS, strict=True):
        good = picks[comparison.pair_iou[picks] >= threshold]
        row[comparison.pair_detection[good[np.unique(comparison.pair_object[good], return_index=True)[1]]]] = True

    ap = np.full((comparison.classes, len(THRESHOLDS)), np.nan)
    for label, scores, precisions, recalls in class_curves(comparison, used, hits, comparison.object_counts()):
        curves = [
            np.interp(RECALLS, np.r_[0, r, 1], envelope(np.r_[1, p, 0]))
            for p, r in zip(precisions, recalls, strict=True)
        ]
        ap[label] = np.trapezoid(curves, RECALLS) if len(scores) else 0
    precision, recall, _ = at_best_f1(comparison, used, hits[0])
    figures = {"ap": ap, "ap50": ap[:, 0], "precision": precision, "recall": recall}
    return {name: mean_or_none(values) for name, values in figures.items()}
