"""The values that pass between the parts. Boxes are always x1, y1, x2, y2 in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_det.errors import import_extra
from lightning_det.machine import to_device

if TYPE_CHECKING:
    import torch
    from torch import Tensor

IGNORE_MASK_STRIDE = 4
NO_TRACK = -1


@dataclass(frozen=True)
class FeatureSpec:
    """The width and stride of one feature map."""

    channels: int
    stride: int

    @property
    def level(self) -> int:
        return self.stride.bit_length() - 1


@dataclass
class Targets:
    """A batch's objects as one flat list, so that no tensor is padded to the densest image."""

    boxes: Tensor  # [T, 4]
    labels: Tensor  # [T]
    images: Tensor  # [T], each object's place in the batch
    ignored: Tensor | None = None  # [B, H / 4, W / 4], true where background is not penalised
    host_boxes: Tensor | None = None  # after `to`: the boxes on the host, where reading them stalls no device

    def _each(self, change: Any) -> Targets:
        ignored = None if self.ignored is None else change(self.ignored)
        return Targets(change(self.boxes), change(self.labels), change(self.images), ignored)

    def to(self, device: torch.device) -> Targets:
        moved = self._each(lambda tensor: to_device(tensor, device))
        moved.host_boxes = self.boxes if self.host_boxes is None else self.host_boxes
        return moved

    def pin_memory(self) -> Targets:
        return self._each(lambda tensor: tensor.pin_memory())


@dataclass(frozen=True)
class Grid:
    """Where one level lies in a DensePrediction: rows run over y, then x, then anchors."""

    stride: int
    height: int
    width: int
    anchors: int
    start: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.anchors


@dataclass
class DensePrediction:
    """What every head returns, in training and inference alike. Boxes and logits are fp32, and carry gradients."""

    boxes: Tensor  # [B, N, 4]
    class_logits: Tensor  # [B, N, classes]
    grids: list[Grid]
    objectness: Tensor | None = None  # [B, N] logits, from anchor heads
    anchors: Tensor | None = None  # [levels, anchors, 2] in pixels, from anchor heads
    side_logits: Tensor | None = None  # [B, N, 4, bins], from distribution heads

    def scores(self) -> Tensor:
        scores = self.class_logits.contiguous().sigmoid()
        return scores if self.objectness is None else scores * self.objectness.sigmoid().unsqueeze(-1)


@dataclass(eq=False)
class Detections:
    """The objects found in one image, best first."""

    boxes: np.ndarray  # [N, 4] float32
    scores: np.ndarray  # [N] float32
    labels: np.ndarray  # [N] int64
    class_names: Sequence[str] = ()
    tracks: np.ndarray | None = None  # [N] int64 in a tracked video: each object's id, or NO_TRACK

    @classmethod
    def empty(cls, class_names: Sequence[str] = ()) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64), class_names)

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            parts[0].class_names,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Detections:
        tracks = None if self.tracks is None else self.tracks[rows]
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], self.class_names, tracks)

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    def best_first(self) -> Detections:
        return self[np.argsort(-self.scores, kind="stable")]

    def to_supervision(self) -> Any:
        """The same objects as a `supervision.Detections`."""
        supervision = import_extra("supervision", "supervision")

        return supervision.Detections(
            xyxy=self.boxes,
            confidence=self.scores,
            class_id=self.labels,
            tracker_id=self.tracks,
            data={"class_name": np.array(self.names)},
        )
