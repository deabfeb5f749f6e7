"""What kind of mistakes a model makes at one confidence."""

from dataclasses import dataclass

import numpy as np

from lightning_det.metrics.coco import in_crowds
from lightning_det.metrics.matching import Comparison, first_of_runs
from lightning_det.ops.boxes import box_areas

SIZES = ("small", "medium", "large")
SIZE_LIMITS = (32**2, 96**2)


@dataclass
class ErrorAnalysis:
    by_size: dict[str, dict[str, int]]
    confusion: np.ndarray  # [true class, predicted class], background last
    per_image: np.ndarray  # mistakes in each image


def analyse_errors(comparison: Comparison, confidence: float) -> ErrorAnalysis:
    """A detection that is not correct is the first that applies of: duplicate (IoU 0.5 with a found object of its
    class), wrong class (IoU 0.5 with another class), badly placed (IoU 0.1 with its class), background.
    An object is missed if it is neither found nor explained by a wrong class or a bad placement.
    """
    split, found, objects = comparison.split, comparison.pair_detection, comparison.pair_object
    used, close = comparison.scores >= confidence, comparison.pair_iou >= 0.5
    matched = comparison.greedy(comparison.same_class & close & used[found])
    correct = matched >= 0
    used &= correct | ~in_crowds(comparison)

    # A detection is sized by the object that it concerns, if there is one.
    areas, truth_areas = box_areas(comparison.boxes), box_areas(comparison.truth)
    areas[correct] = truth_areas[matched[correct]]
    unexplained, missed = used & ~correct, ~split.ignored
    missed[matched[correct]] = False
    kinds = {"correct": areas[correct]}
    for kind, pairs in (
        ("duplicate", comparison.same_class & close),
        ("wrong_class", ~comparison.same_class & close),
        ("badly_placed", comparison.same_class),
    ):
        chosen = np.flatnonzero(pairs & unexplained[found])
        chosen = chosen[first_of_runs(found[chosen])]
        kinds[kind] = truth_areas[objects[chosen]]
        unexplained[found[chosen]], missed[objects[chosen]] = False, False
    kinds |= {"background": areas[unexplained], "missed": truth_areas[missed]}
    by_size = {
        kind: dict(zip(SIZES, np.bincount(np.digitize(values, SIZE_LIMITS), minlength=3).tolist(), strict=True))
        for kind, values in kinds.items()
    }

    taken = np.isin(objects, matched[correct])
    partner = np.where(correct, matched, comparison.greedy(close & (used & ~correct)[found] & ~taken))[used]
    unseen = ~split.ignored
    unseen[partner[partner >= 0]] = False
    confusion = np.zeros((comparison.classes + 1,) * 2, np.int64)
    np.add.at(confusion, (np.r_[split.labels, -1][partner], comparison.labels[used]), 1)
    np.add.at(confusion, (split.labels[unseen], -1), 1)
    mistakes = np.r_[comparison.images[used & ~correct], split.image_of_row[missed]]
    return ErrorAnalysis(by_size, confusion, np.bincount(mistakes, minlength=len(split)))
