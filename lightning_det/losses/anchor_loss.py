"""The loss of YOLOv3, v5 and v7."""

from collections.abc import Callable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_det.errors import UserError, require_choice
from lightning_det.losses.matches import Matches, ignored_rows, take_rows
from lightning_det.models import AnchorHead, Detector
from lightning_det.ops.iou import IOU_KINDS, paired_iou
from lightning_det.structures import DensePrediction, Targets

BALANCE_BY_POSITION = {1: (4.0,), 2: (4.0, 1.0), 3: (4.0, 1.0, 0.4), 4: (4.0, 1.0, 0.25, 0.06)}


class AnchorLoss:
    """Box, objectness and class terms: each a mean over its level, summed over the levels.

    Args:
        balance: The objectness weight of each stride. By default YOLOv5's, which go by a level's position.
        scale_gains: Scale the gains as YOLOv5 does: all by 3 / levels, class by classes / 80, and objectness by
            (size / 640) squared.
    """

    def __init__(
        self,
        detector: Detector,
        assigner: Callable[[DensePrediction, Targets], Matches],
        iou: str = "ciou",
        box_gain: float = 0.05,
        objectness_gain: float = 1.0,
        class_gain: float = 0.5,
        balance: Mapping[int, float] | None = None,
        scale_gains: bool = True,
    ) -> None:
        if not isinstance(detector.head, AnchorHead):
            raise UserError("This loss needs a head with anchors. For an anchor-free head, use loss=task_aligned.")
        require_choice("loss.iou", iou, IOU_KINDS)
        strides = [spec.stride for spec in detector.specs]
        weights = {int(stride): weight for stride, weight in (balance or {}).items()}
        if weights and not weights.keys() >= set(strides):
            raise UserError(f"loss.balance needs a weight for each of the strides {strides}.")
        self.balance = weights or dict(zip(strides, BALANCE_BY_POSITION[len(strides)], strict=True))
        self.assigner, self.iou, self.scale_gains = assigner, iou, scale_gains
        self.gains = {"box": box_gain, "objectness": objectness_gain, "class": class_gain}
        if scale_gains:
            self.gains = {name: gain * 3 / len(strides) for name, gain in self.gains.items()}
            self.gains["class"] *= detector.num_classes / 80

    def __call__(self, prediction: DensePrediction, host_targets: Targets) -> dict[str, Tensor]:
        assert prediction.objectness is not None
        targets = host_targets.to(prediction.boxes.device)
        with torch.no_grad():
            matches = self.assigner(prediction, targets)
            by_level = matches.positive.unflatten(1, (len(prediction.grids), -1))
            shares = by_level / by_level.sum((0, 2), keepdim=True).clamp(min=1)
            positions, objects, rows = matches.pairs()
            weights = shares.flatten()[positions]

        overlap = paired_iou(take_rows(prediction.boxes, rows), targets.boxes[objects], self.iou)
        class_logits = take_rows(prediction.class_logits, rows)
        wanted = torch.zeros_like(class_logits).scatter_(1, targets.labels[objects, None], 1.0)
        class_losses = F.binary_cross_entropy_with_logits(class_logits, wanted, reduction="none").mean(1)
        # Where objects share a row, the last candidate sets its target and then the last object, as in YOLOv5.
        precedence = (positions % matches.rows.shape[1] * len(matches.rows) + objects + 1) * (weights > 0)
        terms = {
            "box": ((1 - overlap) * weights).sum(),
            "objectness": self._objectness(prediction, targets, rows, overlap.detach().clamp(min=0), precedence),
            "class": (class_losses * weights).sum(),
        }
        return {name: term * self.gains[name] for name, term in terms.items()}

    def _objectness(
        self, prediction: DensePrediction, targets: Targets, rows: Tensor, quality: Tensor, precedence: Tensor
    ) -> Tensor:
        logits = prediction.objectness
        assert logits is not None
        owner = rows.new_zeros(logits.numel()).scatter_reduce_(0, rows, precedence, "amax")
        wanted = quality.new_zeros(len(owner)).index_add_(0, rows, quality * (precedence == owner[rows].clamp(min=1)))
        losses = F.binary_cross_entropy_with_logits(logits, wanted.view_as(logits), reduction="none")
        if (ignored := ignored_rows(prediction, targets)) is not None:
            losses = losses.masked_fill(ignored & (owner.view_as(logits) == 0), 0)
        levels = zip(prediction.grids, losses.split([grid.size for grid in prediction.grids], 1), strict=True)
        total = torch.stack([level.mean() * self.balance[grid.stride] for grid, level in levels]).sum()
        finest = prediction.grids[0]
        return total * (finest.height * finest.width * finest.stride**2 / 640**2 if self.scale_gains else 1)
