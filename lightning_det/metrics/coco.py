"""The `coco` protocol, on hotcoco."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from lightning_det.data.records import REGION
from lightning_det.metrics.curves import at_best_f1, mean_or_none
from lightning_det.metrics.matching import Comparison, rank_within
from lightning_det.ops.boxes import box_areas, box_intersections, to_xywh

# hotcoco holds the IoU of every detection with every object of its image, so denser images reach it in parts.
OBJECTS_A_PART = 1000


def _parts(comparison: Comparison) -> tuple[np.ndarray, np.ndarray, int]:
    """The part of its image that each object and each detection goes to, and how many parts there are at most.

    Objects that one detection could match stay together, so the figures are those of the whole image.
    """
    split = comparison.split
    counts = -(-np.diff(split.starts) // OBJECTS_A_PART)
    of_objects, of_detections = np.zeros(len(split.labels), np.int64), np.zeros(len(comparison.scores), np.int64)
    if counts.max() <= 1:
        return of_objects, of_detections, 1
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # With a margin, as hotcoco rounds its IoU differently.
    could_match = comparison.same_class & (comparison.pair_iou >= 0.49)
    ends = comparison.pair_object[could_match], len(of_objects) + comparison.pair_detection[could_match]
    nodes = len(of_objects) + len(of_detections)
    groups = connected_components(coo_array((np.ones(len(ends[0])), ends), (nodes, nodes)), directed=False)[1]
    parts = groups % counts.clip(min=1)[np.r_[split.image_of_row, comparison.images]]
    return parts[: len(of_objects)], parts[len(of_objects) :], int(counts.max())


def within_cap(comparison: Comparison, cap: int) -> np.ndarray:
    """The detections that are among the best `cap` of their image and class."""
    return rank_within(comparison.images * comparison.classes + comparison.labels) < cap


def precision_table(
    comparison: Comparison, used: np.ndarray, cap: int, areas: dict[str, list[int]] | None = None
) -> np.ndarray:
    """[IoU thresholds, 101 recalls, classes, sizes], NaN where there are no objects.

    The sizes are the ranges of `areas`, or else all, small, medium and large.
    """
    split = comparison.split
    object_parts, detection_parts, parts = _parts(comparison)
    # Any detection may lie in a crowd, so every part has all of its image's.
    objects, crowds = np.flatnonzero(~split.ignored), np.flatnonzero(split.ignored & (split.labels != REGION))
    rows = np.r_[objects, crowds.repeat(parts)]
    row_parts = np.r_[object_parts[objects], np.tile(np.arange(parts), len(crowds))]
    sizes = split.sizes.repeat(parts, 0).tolist()
    truth = hotcoco.COCO.from_arrays(
        images=[{"id": index, "width": width, "height": height} for index, (width, height) in enumerate(sizes)],
        categories=[{"id": label, "name": str(label)} for label in range(comparison.classes)],
        image_ids=split.image_of_row[rows] * parts + row_parts,
        category_ids=split.labels[rows],
        boxes=to_xywh(comparison.truth[rows]),
        iscrowd=split.ignored[rows],
    )
    image_ids = comparison.images * parts + detection_parts
    found = truth.load_res(np.c_[image_ids, to_xywh(comparison.boxes), comparison.scores, comparison.labels][used])
    evaluation: Any = hotcoco.COCOeval(truth, found, "bbox")
    evaluation.params.maxDets = [cap]
    if areas:
        evaluation.params.areaRng, evaluation.params.areaRngLbl = list(areas.values()), list(areas)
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
    used = within_cap(comparison, cap)
    table = precision_table(comparison, used, cap)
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
