"""One label an object: telling a second opinion from a second object in the same place."""

import re
from collections.abc import Sequence

import numpy as np

from lightning_det.inference.settings import Settings
from lightning_det.ops.nms import nms
from lightning_det.structures import Detections

# Boxes of two classes that overlap by more than this are one object. In VisDrone's labels, 99% of riders overlap
# their bicycle or motorbike by less.
ONE_OBJECT_IOU = 0.7
# A network draws a tiny rider and what they ride far more alike than that, and three such pairs in four are real.
# So where the classes' names show the pair, only what is all but one box is merged.
ONE_BOX_IOU = 0.9
RIDER_WORDS = re.compile(r"person|people|pedestrian|human|rider|driver|cyclist|biker|人")
MOUNT_WORDS = re.compile(r"cycle|bike(?!r)|^motor$|scooter|moped|horse|摩托|自行车|电动车|三轮")


def riders_and_mounts(class_names: Sequence[str]) -> tuple[list[int], list[int]]:
    """The labels of the classes that are people, and of those that people ride."""
    names = [name.casefold() for name in class_names]
    riders = [label for label, name in enumerate(names) if RIDER_WORDS.search(name)]
    mounts = [label for label, name in enumerate(names) if MOUNT_WORDS.search(name) and label not in riders]
    return riders, mounts


def one_label_each(found: Detections, settings: Settings) -> np.ndarray:
    """For each detection, whether it is no second opinion on the object of a better one."""
    kept = np.ones(len(found), bool)

    def suppress(rivals: np.ndarray, iou: float) -> None:
        rows = np.flatnonzero(rivals & kept)
        winners = nms(found.boxes[rows], found.scores[rows], np.zeros_like(rows), max(iou, settings.iou), settings.nms)
        kept[np.delete(rows, winners)] = False

    is_rider, is_mount = np.isin(found.labels, settings.riders), np.isin(found.labels, settings.mounts)
    if is_rider.any() and is_mount.any():
        suppress(~is_rider, ONE_OBJECT_IOU)
        suppress(~is_mount, ONE_OBJECT_IOU)
        suppress(is_rider | is_mount, ONE_BOX_IOU)
    else:
        suppress(kept, ONE_OBJECT_IOU)
    return kept
