"""What a run's data and its checkpoint settle: the classes, the split, the anchors and the description."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lightning_det.checkpoint import Checkpoint, load_checkpoint
from lightning_det.data.loading import format_of, load_dataset, require_labels, version_1_held_out
from lightning_det.data.records import Dataset
from lightning_det.description import Description
from lightning_det.planning import describe, with_anchors
from lightning_det.settings.parsing import parse
from lightning_det.settings.training import ModelSettings, TrainSettings
from lightning_det.sizing import choose_sizes
from lightning_det.training.migration import is_version_1
from lightning_det.training.starting_weights import head_carries_over

log = logging.getLogger(__name__)


class Settled(NamedTuple):
    settings: TrainSettings  # with anchors and an absolute data.root, so that they resume from any folder
    description: Description
    dataset: Dataset
    start: Checkpoint | None  # the starting weights


def _labelled_dataset(settings: TrainSettings, resumed: Checkpoint | None) -> Dataset:
    held_out = resumed.description.held_out if resumed else []
    if resumed and is_version_1(resumed.rest):
        held_out = version_1_held_out(settings.data)
    dataset = load_dataset(settings.data, ["train", "val"], held_out=held_out)
    for name in ("train", "val"):
        require_labels(dataset, name)
    return dataset


def _inherit_anchors(model: dict[str, Any], start: Checkpoint, class_names: list[str]) -> None:
    """A head that carries over predicts relative to the anchors that it was trained with."""
    ours, theirs = model["head"].get("anchors"), start.model["head"].get("anchors")
    is_alike = model["levels"] == start.model["levels"] and ours and theirs and len(ours[0]) == len(theirs[0])
    if is_alike and head_carries_over(class_names, start.description.class_names):
        model["head"]["anchors"] = theirs
        log.info(
            "Keeping the anchors of the starting weights instead. To refuse them, set anchors.fit=never or always."
        )


def settle(settings: TrainSettings) -> Settled:
    resumed = load_checkpoint(settings.resume) if settings.resume else None
    start = load_checkpoint(settings.weights) if settings.weights and not resumed else None
    dataset = _labelled_dataset(settings, resumed)
    if resumed:
        dataset.adopt_classes(resumed.description.class_names)
        model = resumed.model
    else:
        settings, reasons = choose_sizes(settings, dataset.splits["train"])
        for reason in reasons:
            log.info("Chose %s", reason)
        settings = replace(settings, sizing=replace(settings.sizing, reasons=reasons))
        model = with_anchors(settings, dataset)
        if start and settings.anchors.fit == "auto":
            _inherit_anchors(model, start, dataset.class_names)
    root = settings.data.root and os.path.abspath(Path(settings.data.root).expanduser())
    data = replace(settings.data, root=root, format=format_of(settings.data))
    settings = replace(settings, model=parse(ModelSettings, model, "model"), data=data)
    description = replace(describe(settings, dataset.class_names), held_out=dataset.held_out)
    if resumed:
        description = replace(description, deep_pixels=resumed.description.deep_pixels)
    return Settled(settings, description, dataset, start)
