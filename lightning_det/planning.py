"""What follows from a run's settings and its data: the model's anchors, and its description."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lightning_det.data.anchors import choose_anchors
from lightning_det.data.records import Dataset
from lightning_det.description import Description, check_size
from lightning_det.models.detector import check_levels
from lightning_det.settings.training import TrainSettings


def describe(settings: TrainSettings, class_names: Sequence[str]) -> Description:
    data, postprocess = settings.data, settings.postprocess
    check_levels(settings.model.levels)
    stride = 2 ** settings.model.levels[-1]
    check_size("data.image_size", data.image_size, stride)
    if data.crop_size is not None:
        check_size("data.crop_size", data.crop_size, stride)
    return Description(
        list(class_names), data.image_size, stride, data.frame_scale, postprocess.nms, postprocess.iou, "stretch"
    )


def with_anchors(settings: TrainSettings, dataset: Dataset | None) -> dict[str, Any]:
    """The model settings as plain values, with anchors if the head takes some and has none."""
    model, data = asdict(settings.without_automatic().model), settings.data
    if model["head"].get("anchors", ()) is None:
        sizes = dataset.splits["train"].object_sizes(data.image_size, data.frame_scale) if dataset else None
        # Pinned anchors suit VisDrone's whole frames, and no other scale of it.
        as_pinned = dataset is not None and dataset.format == "visdrone" and not data.frame_scale
        model["head"]["anchors"] = choose_anchors(settings.anchors, model["levels"], data.image_size, sizes, as_pinned)
    return model
