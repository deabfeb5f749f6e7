"""All protocols from one set of detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_det.data.records import Dataset, Split
from lightning_det.metrics.caps import detection_cap
from lightning_det.metrics.coco import score_coco
from lightning_det.metrics.matching import Comparison
from lightning_det.metrics.visdrone import score_visdrone
from lightning_det.metrics.yolov5 import score_yolov5
from lightning_det.structures import Detections


@dataclass
class Evaluation:
    figures: dict[str, Any]  # the content of metrics.json
    precision_curves: np.ndarray  # [classes, 101 recalls] at IoU 0.5
    comparison: Comparison
    detections: Sequence[Detections]
    class_names: Sequence[str]


def evaluate(dataset: Dataset, split: Split, detections: Sequence[Detections], cap: int | None = None) -> Evaluation:
    """`detections` has one entry an image of the split. Without a `cap`, it follows the data."""
    cap = cap or detection_cap(dataset, split)
    # VisDrone's published `coco` figures take no notice of its regions to ignore.
    scored = split if dataset.format == "visdrone" else split.with_regions_as_crowds(len(dataset.class_names))
    comparison = Comparison(scored, detections, len(dataset.class_names))
    coco, curves = score_coco(comparison, dataset.class_names, cap)
    figures = {"images": len(split), "max_detections": cap, "coco": coco, "yolov5": score_yolov5(comparison, cap)}
    if dataset.format == "visdrone":
        figures["visdrone"] = score_visdrone(comparison)
    return Evaluation(figures, curves, comparison, detections, dataset.class_names)
