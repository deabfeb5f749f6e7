"""What follows from a run's settings and its data: the model's anchors, and its description."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_det.data.anchors import choose_anchors
from lightning_det.data.records import Dataset
from lightning_det.description import Description, check_size
from lightning_det.errors import require_range
from lightning_det.models.detector import check_levels
from lightning_det.settings.data import AnchorSettings
from lightning_det.settings.parsing import parse


def describe(config: Mapping[str, Any], class_names: Sequence[str]) -> Description:
    data, postprocess = config["data"], config["postprocess"]
    check_levels(config["model"]["levels"])
    stride = 2 ** config["model"]["levels"][-1]
    check_size("data.image_size", data["image_size"], stride)
    if data["crop_size"] is not None:
        check_size("data.crop_size", data["crop_size"], stride)
    if data["frame_scale"] is not None:
        require_range("data.frame_scale", data["frame_scale"], 0.01, 8)
    return Description(
        list(class_names), data["image_size"], stride, data["frame_scale"], postprocess["nms"], postprocess["iou"]
    )


def with_anchors(config: Mapping[str, Any], dataset: Dataset | None) -> dict[str, Any]:
    """The model settings, with anchors if the head takes some and has none."""
    model, data = copy.deepcopy(config["model"]), config["data"]
    if model["head"].get("anchors", ()) is None:
        sizes = dataset.splits["train"].object_sizes(data["image_size"], data["frame_scale"]) if dataset else None
        # Pinned anchors suit VisDrone's whole frames, and no other scale of it.
        as_pinned = dataset is not None and dataset.format == "visdrone" and not data["frame_scale"]
        model["head"]["anchors"] = choose_anchors(
            parse(AnchorSettings, config["anchors"], "anchors"), model["levels"], data["image_size"], sizes, as_pinned
        )
    return model
