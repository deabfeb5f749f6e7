"""The `visdrone` protocol: the challenge toolkit's figures."""

import cv2
import numpy as np

from lightning_det.data.records import REGION
from lightning_det.metrics.curves import class_curves, envelope
from lightning_det.metrics.matching import THRESHOLDS, Comparison, rank_within
from lightning_det.ops.boxes import to_xywh

CAPS = (1, 10, 100, 500)


def _on_grid(boxes: np.ndarray) -> np.ndarray:
    """x, y, width and height as the toolkit has them: rounded half up, and at least 1."""
    return np.floor(to_xywh(boxes) + (0.5 + 1e-6)).clip(min=1).astype(np.int64)


def _half_inside(boxes: np.ndarray, summed: np.ndarray) -> np.ndarray:
    x, y, width, height = _on_grid(boxes).T
    left, right = np.minimum([x, x + width], summed.shape[1] - 1)
    top, bottom = np.minimum([y, y + height], summed.shape[0] - 1)
    return 2 * (summed[bottom, right] - summed[top, right] - summed[bottom, left] + summed[top, left]) >= width * height


def _outside_regions(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Which detections and which objects remain after those in ignored regions are dropped."""
    split = comparison.split
    detections, objects = np.ones(len(comparison.scores), bool), ~split.ignored
    by_image = np.argsort(comparison.images, kind="stable")
    bounds = np.searchsorted(comparison.images[by_image], np.arange(len(split) + 1))
    for image in np.unique(split.image_of_row[split.labels == REGION]):
        rows, found = slice(*split.starts[image : image + 2]), by_image[bounds[image] : bounds[image + 1]]
        covered = np.zeros(split.sizes[image, ::-1], np.uint8)
        for x, y, width, height in _on_grid(comparison.truth[rows][split.labels[rows] == REGION]):
            covered[y - 1 : y + height, x - 1 : x + width] = 1
        summed = cv2.integral(covered)
        detections[found] = ~_half_inside(comparison.boxes[found], summed)
        objects[rows] &= ~_half_inside(comparison.truth[rows], summed)
    return detections, objects


def score_visdrone(comparison: Comparison) -> dict[str, float | None]:
    split = comparison.split
    kept, objects = _outside_regions(comparison)
    counts = comparison.object_counts(objects)
    if not counts.any():
        return dict.fromkeys(["ap", "ap50", "ap75", *(f"ar{cap}" for cap in CAPS)])
    # The toolkit lists a class once for each image that holds it, and averages over that list.
    present = np.unique(split.image_of_row[objects] * comparison.classes + split.labels[objects])
    weights = np.bincount(present % comparison.classes, minlength=comparison.classes) / len(present)
    as_filed = np.flatnonzero(kept)[np.argsort(comparison.file_order[kept])]
    position = np.full(len(kept), np.inf)
    position[as_filed] = rank_within(comparison.images[as_filed])

    recalls = {}
    for cap in CAPS:
        used = position < cap
        pairs = comparison.same_class & used[comparison.pair_detection] & objects[comparison.pair_object]
        hits = np.stack(
            [comparison.greedy(pairs & (comparison.pair_iou >= threshold)) >= 0 for threshold in THRESHOLDS]
        )
        found = np.bincount(comparison.labels, hits.mean(0), comparison.classes)
        recalls[f"ar{cap}"] = float(weights @ (found / counts.clip(min=1)))
    ap = np.zeros(len(THRESHOLDS))
    for label, _, precision, recall in class_curves(comparison, used, hits, counts):
        ap += weights[label] * (envelope(precision) * np.diff(recall, axis=1, prepend=0)).sum(1)
    return {"ap": float(ap.mean()), "ap50": float(ap[0]), "ap75": float(ap[5]), **recalls}
