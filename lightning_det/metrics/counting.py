"""How far the number of detections lies from the number of objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_det.data.records import REGION, LabelledImage, Split
from lightning_det.ops.boxes import box_areas, box_intersections
from lightning_det.structures import Detections


def _where_labelled(found: Detections, image: LabelledImage) -> Detections:
    """Less those that lie at least half in an ignored region, or in a crowd of their class, where nobody counted."""
    boxes, labels = image.boxes[image.ignored], image.labels[image.ignored]
    covered = box_intersections(found.boxes[:, None], boxes) >= box_areas(found.boxes)[:, None] / 2
    return found[~(covered & ((labels == REGION) | (labels == found.labels[:, None]))).any(1)]


def _figures(scores: np.ndarray, images: np.ndarray, truth: np.ndarray, confidence: float) -> dict[str, Any]:
    """`scores` and `images` describe the detections, and `truth` is each image's number of objects."""

    def mean_error(threshold: float) -> float:
        return float(np.abs(np.bincount(images[scores > threshold], minlength=len(truth)) - truth).mean())

    objects, counted, ranked = int(truth.sum()), int((scores > confidence).sum()), np.sort(scores)[::-1]
    # Between the last detection that the true total has room for, and the next.
    unbiased = float(np.r_[ranked, 0][objects - 1 : objects + 1].mean()) if 0 < objects <= len(ranked) else None
    return {
        "objects": objects,
        "counted": counted,
        "bias": counted / objects - 1 if objects else None,
        "mean_absolute_error": mean_error(confidence),
        "unbiased_confidence": unbiased,
        "unbiased_mean_absolute_error": None if unbiased is None else mean_error(unbiased),
    }


def score_counts(
    split: Split, detections: Sequence[Detections], class_names: Sequence[str], confidence: float
) -> dict[str, Any]:
    """For all classes together and for each. `detections` give each object one label, down to low scores."""
    kept = [_where_labelled(found, image) for found, image in zip(detections, split, strict=True)]
    found, images = Detections.concatenate(kept), np.repeat(np.arange(len(kept)), [len(part) for part in kept])
    truth = np.zeros((len(class_names), len(split)), np.int64)
    np.add.at(truth, (split.labels[~split.ignored], split.image_of_row[~split.ignored]), 1)
    per_class = {
        name: _figures(found.scores[found.labels == label], images[found.labels == label], truth[label], confidence)
        for label, name in enumerate(class_names)
    }
    return {
        "confidence": confidence,
        **_figures(found.scores, images, truth.sum(0), confidence),
        "per_class": per_class,
    }
