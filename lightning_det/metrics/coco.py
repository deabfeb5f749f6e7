"""The `coco` protocol, on hotcoco."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from lightning_det.data.records import REGION
from lightning_det.metrics.curves import at_best_f1, mean_or_none
from lightning_det.metrics.matching import Comparison, rank_within
from lightning_det.ops.boxes import box_areas, box_intersections, to_xywh


def _precision_table(comparison: Comparison, cap: int) -> np.ndarray:
    """[IoU thresholds, 101 recalls, classes, sizes (all, small, medium, large)], NaN where there are no objects."""
    split = comparison.split
    rows = split.labels != REGION
    truth = hotcoco.COCO.from_arrays(
        images=[
            {"id": index, "width": width, "height": height}
            for index, (width, height) in enumerate(split.sizes.tolist())
        ],
        categories=[{"id": label, "name": str(label)} for label in range(comparison.classes)],
        image_ids=split.image_of_row[rows],
        category_ids=split.labels[rows],
        boxes=to_xywh(comparison.truth[rows]),
        iscrowd=split.ignored[rows],
    )
    found = truth.load_res(np.c_[comparison.images, to_xywh(comparison.boxes), comparison.scores, comparison.labels])
    evaluation: Any = hotcoco.COCOeval(truth, found, "bbox")
    evaluation.params.maxDets = [cap]
    evaluation.evaluate()
    evaluation.accumulate()
    table = np.asarray(evaluation.eval["precision"])[..., 0]
    return np.where(table < 0, np.nan, table)


def in_crowds(comparison: Comparison) -> np.ndarray:
    """The detections that lie at least half inside a crowd of their class."""
    split, inside = comparison.split, np.zeros(len(comparison.scores), bool)
    crowds, owners = np.flatnonzero(split.ignored & (split.labels != REGION)), split.image_of_row
    for image in np.unique(owners[crowds]):
        rows, own = np.flatnonzero(comparison.images == image), crowds[owners[crowds] == image]
        boxes = comparison.boxes[rows, None]
        covered = box_intersections(boxes, comparison.truth[own]) >= box_areas(boxes) / 2
        inside[rows] = (covered & (comparison.labels[rows, None] == split.labels[own])).any(1)
    return inside


def score_coco(comparison: Comparison, class_names: Sequence[str], cap: int) -> tuple[dict[str, Any], np.ndarray]:
    """The figures, and each class's precision at IoU 0.5 over 101 recalls."""
    table = _precision_table(comparison, cap)
    used = rank_within(comparison.images * comparison.classes + comparison.labels) < cap
    hits = (
        comparison.greedy(comparison.same_class & (comparison.pair_iou >= 0.5) & used[comparison.pair_detection]) >= 0
    )
    precision, recall, confidence = at_best_f1(comparison, used & (hits | ~in_crowds(comparison)), hits)

    def figures(classes: slice | int) -> dict[str, float | None]:
        part = table[:, :, classes]
        values = {"ap": part[..., 0], "ap50": part[0, ..., 0], "ap75": part[5, ..., 0]}
        values |= {"ap_small": part[..., 1], "ap_medium": part[..., 2], "ap_large": part[..., 3]}
        values |= {"precision": precision[classes], "recall": recall[classes]}
        return {name: mean_or_none(value) for name, value in values.items()}

    counts = comparison.object_counts().tolist()
    per_class = {name: {**figures(label), "objects": counts[label]} for label, name in enumerate(class_names)}
    return {**figures(slice(None)), "confidence": confidence, "per_class": per_class}, table[0, :, :, 0].T
