"""`weights=`: what a new run takes over from a trained detector."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lightning_det.checkpoint import Checkpoint
from lightning_det.errors import UserError
from lightning_det.models import Detector
from lightning_det.models.heads.grid import ClassRows

log = logging.getLogger(__name__)


def _class_sources(ours: Sequence[str], theirs: Sequence[str]) -> dict[int, int]:
    """For each of our classes that has one, its label among theirs. Classes that were all renamed keep their place."""
    folded = [name.casefold() for name in theirs]
    sources = {}
    for label, name in enumerate(ours):
        if name.casefold() in folded:
            sources[label] = theirs.index(name) if name in theirs else folded.index(name.casefold())
    if not sources and len(ours) == len(theirs):
        return {label: label for label in range(len(ours))}
    return sources


def head_carries_over(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether the starting head was trained for this task, so that its boxes and their anchors are worth keeping."""
    return len(ours) == len(theirs) or len(_class_sources(ours, theirs)) == len(ours)


def holds_backbone(start: Checkpoint, model: Mapping[str, Any]) -> bool:
    """Whether it has all of this model's timm backbone, whose pretrained weights then need no download."""
    name = model["backbone"].get("name")
    is_same = name is not None and name == start.model["backbone"].get("name")
    return is_same and start.model["levels"][-1] >= model["levels"][-1]


def _with_rows_by_name(
    own: Tensor, stored: Tensor, rows: ClassRows, ours: Sequence[str], theirs: Sequence[str]
) -> Tensor | None:
    """`own` with the rows that `stored` has for it, or None if it has none."""
    sources = _class_sources(ours, theirs)
    if not sources or stored.shape != (rows.groups * (rows.leading + len(theirs)), *own.shape[1:]):
        return None
    mixed, stored = own.clone().unflatten(0, (rows.groups, -1)), stored.unflatten(0, (rows.groups, -1))
    if head_carries_over(ours, theirs):
        mixed[:, : rows.leading] = stored[:, : rows.leading]
    for label, source in sources.items():
        mixed[:, rows.leading + label] = stored[:, rows.leading + source]
    return mixed.flatten(0, 1)


def load_starting_weights(detector: Detector, start: Checkpoint, class_names: Sequence[str]) -> None:
    """Loads the tensors whose name and shape match, and the head's rows by the names of their classes."""
    own, stored, theirs = detector.state_dict(), start.weights, start.description.class_names
    class_tensors: dict[str, ClassRows] = getattr(detector.head, "class_tensors", dict)()
    loaded = {}
    for name in own.keys() & stored.keys():
        if name.startswith("head.") and (rows := class_tensors.get(name.removeprefix("head."))):
            if (mixed := _with_rows_by_name(own[name], stored[name], rows, class_names, theirs)) is not None:
                loaded[name] = mixed
        elif own[name].shape == stored[name].shape:
            loaded[name] = stored[name]
    if not any(tensor.ndim == 4 for tensor in loaded.values()):
        raise UserError("No convolution in `weights` fits this model. Are the family and the scale the same?")
    detector.load_state_dict(loaded, strict=False)
    message = f"Loaded {len(loaded)} of {len(own)} tensors."
    if left := [name for name in own if name not in loaded]:
        message += f" Left as initialised: {', '.join(left)}"
    log.info("%s", message)
    if list(class_names) != theirs and any(f"head.{name}" in loaded for name in class_tensors):
        pairs = [
            f"{class_names[label]} from {theirs[source]}"
            for label, source in _class_sources(class_names, theirs).items()
        ]
        log.info("The head's classes start so: %s.", ", ".join(pairs))
