"""Telling a dataset's format from its files."""

import logging
from pathlib import Path
from typing import Any

from lightning_det.data.formats import coco, visdrone, voc, yolo
from lightning_det.data.formats.yolo_paths import description_files
from lightning_det.data.images import files_below

log = logging.getLogger(__name__)
# Each has `recognises(root)` and `read(root, splits)`.
READERS: dict[str, Any] = {"visdrone": visdrone, "yolo": yolo, "voc": voc, "coco": coco}


def _count(root: Path, suffix: str) -> int:
    return sum(1 for _ in files_below(root, {suffix}))


def likeliest_format(root: Path) -> str | None:
    if visdrone.recognises(root):
        return "visdrone"
    if description_files(root):
        return "yolo"
    # Bare YOLO rows come last: they name no classes, and predictions look like them.
    found = [name for name in ("voc", "coco", "yolo") if READERS[name].recognises(root)]
    # LabelImg leaves a few XML files when its format is switched after the first images.
    if {"voc", "yolo"} <= set(found) and _count(root, ".txt") > 2 * _count(root, ".xml"):
        found.append(found.pop(0))
    if len(found) > 1:
        log.warning("%s has labels in several formats. Reading %s; data=%s reads others.", root, found[0], found[1])
    return next(iter(found), None)
