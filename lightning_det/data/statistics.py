"""What `inspect` says of a dataset."""

from collections import Counter
from typing import Any

import numpy as np

from lightning_det.data.anchors import GOOD_RECALL, best_possible_recall, fit_anchors
from lightning_det.data.findings import identical_across_splits
from lightning_det.data.images import printable
from lightning_det.data.loading import undecodable
from lightning_det.data.records import Dataset, Split
from lightning_det.ops.letterbox import round_up
from lightning_det.settings.data import AnchorSettings, DataSettings

# In pixels at the training resolution: under this a side is dropped by default, and under that an object is tiny.
TOO_SMALL, TINY = 2, 8
COMFORTABLE = 16
LARGEST_SENSIBLE_SIZE = 1536
NEEDLESS_ENLARGEMENT = 1.5
NOTABLE_SHARE = 0.15


def _quantiles(values: np.ndarray) -> dict[str, float] | None:
    points = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
    return (
        dict(zip(points, np.percentile(values, list(points.values())).round(2).tolist(), strict=True))
        if len(values)
        else None
    )


def _describe_split(split: Split, class_names: list[str], sizes: np.ndarray) -> dict[str, Any]:
    per_image = np.bincount(split.image_of_row[~split.ignored], minlength=len(split))
    counts, sides = (
        np.bincount(split.labels[~split.ignored], minlength=len(class_names)),
        np.sqrt(sizes.prod(1), dtype=np.float64),
    )
    return {
        "images": len(split),
        "boxes": len(sizes),
        "labelled": split.labelled,
        "background_images": int((per_image == 0).sum()),
        "ignored_boxes": int(split.ignored.sum()),
        "classes": dict(zip(class_names, counts.tolist(), strict=True)),
        "image_long_side": _quantiles(split.sizes.max(1)),
        "objects_per_image": _quantiles(per_image),
        "object_size": _quantiles(sides),
        "tiny": int((sides < TINY).sum()),
        "too_small": int((sizes.min(1) <= TOO_SMALL).sum()),
        "finding_counts": dict(Counter(finding.kind for finding in split.findings)),
        "findings": [{key: printable(text) for key, text in item._asdict().items()} for item in split.findings],
        "undecodable": list(map(printable, undecodable(split))),
    }


def _size_advice(split: Split, settings: DataSettings) -> list[str]:
    """Judges the sizes at which the network would see the objects."""
    sizes = split.object_sizes(settings.image_size, settings.frame_scale)
    sides = np.sqrt(sizes.prod(1))
    median = np.median(sides)
    scale = np.median(split.scales(settings.image_size, settings.frame_scale))
    larger = "a larger data.frame_scale" if settings.frame_scale else "a larger data.image_size"
    advice = []
    if (tiny := np.mean(sides < TINY)) > NOTABLE_SHARE:
        advice.append(
            f"{tiny:.0%} of the objects are under {TINY} px: use {larger}, or a model with P2, "
            "such as +experiment=yolov5s_p2."
        )
    if median < COMFORTABLE and scale < 1:
        frame = np.median(split.sizes.max(1))
        wanted = round_up(int(frame * min(1, scale * COMFORTABLE / median)), 32)
        if wanted <= LARGEST_SENSIBLE_SIZE and not settings.frame_scale:
            grown = median * wanted / settings.image_size
            advice.append(f"The median object is {median:.0f} px: data.image_size={wanted} makes it {grown:.0f} px.")
        if scale <= 0.5:
            advice.append(
                f"Frames shrink {1 / scale:.1f} times: predict with tiling=on, "
                "and train on crops with data.frame_scale=1."
            )
    if scale > NEEDLESS_ENLARGEMENT and median > 2 * COMFORTABLE:
        advice.append(f"Frames are enlarged {scale:.1f} times, which costs time and adds no detail.")
    if settings.crop_size and (cut := np.mean(sizes.max(1) > 0.75 * settings.crop_size)) > NOTABLE_SHARE:
        advice.append(
            f"{cut:.0%} of the objects hardly fit a crop of {settings.crop_size} px, so they would be learned from "
            "parts: raise data.crop_size, or make the frames smaller."
        )
    if too_small := int((sizes.min(1) <= TOO_SMALL).sum()):
        advice.append(f"{too_small} boxes have a side of {TOO_SMALL} px or less, too small to train on at this size.")
    return advice or [f"The median object is {median:.0f} px, which suits these sizes."]


def describe_dataset(dataset: Dataset, settings: DataSettings, anchors: AnchorSettings) -> dict[str, Any]:
    size, scale = settings.image_size, settings.frame_scale
    sizes = {name: split.object_sizes(size, scale) for name, split in dataset.splits.items()}
    splits = {name: _describe_split(split, dataset.class_names, sizes[name]) for name, split in dataset.splits.items()}
    summary: dict[str, Any] = {"format": dataset.format, "class_names": dataset.class_names}
    summary |= {"image_size": size, "frame_scale": scale, "splits": splits}
    summary |= {"anchor_recall": None, "identical_images": identical_across_splits(dataset), "advice": (advice := [])}
    if main := next((name for name in splits if len(sizes[name])), None):
        pinned: Any = np.concatenate(list(anchors.sizes.values())) * size / anchors.at_size if anchors.sizes else None
        fitted = fit_anchors(sizes[main], 9 if pinned is None else len(pinned), generations=200)
        recall = None if pinned is None else best_possible_recall(sizes[main], pinned)
        summary["anchor_recall"] = {
            "split": main,
            "pinned": recall,
            "fitted": best_possible_recall(sizes[main], fitted),
        }
        if recall is not None and recall < GOOD_RECALL and dataset.format != "visdrone":
            advice.append(f"The pinned anchors can match {recall:.0%} of the objects, so training will refit them.")
        if absent := [name for name, count in splits[main]["classes"].items() if not count]:
            advice.append(f"{main} has no objects of: {', '.join(absent)}.")
    if broken := sum(len(split["undecodable"]) for split in splits.values()):
        advice.append(f"Remove or replace the {broken} images that don't decode; training refuses them.")
    if summary["identical_images"]:
        advice.append(
            f"{len(summary['identical_images'])} images are in two splits, which inflates scores. Keep each in one."
        )
    if "train" in splits and "val" not in splits:
        advice.append("There is no validation split apart from train, so training will hold whole sequences out.")
    if main:
        advice += _size_advice(dataset.splits[main], settings)
    return summary
