"""The loss of YOLOv3, v5 and v7."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.errors import UserError
from lightning_det.losses.box_losses import BoxLoss, BoxTerm
from lightning_det.losses.matches import Assigner, ignored_rows, take_rows, wins_its_row
from lightning_det.losses.task_aligned import TaskAlignedAssigner
from lightning_det.machine import machine_of, to_device
from lightning_det.models import AnchorHead, Detector
from lightning_det.structures import DensePrediction, Targets

BALANCE_BY_POSITION = {1: (4.0,), 2: (4.0, 1.0), 3: (4.0, 1.0, 0.4), 4: (4.0, 1.0, 0.25, 0.06)}


def _level_shares(prediction: DensePrediction, rows: Tensor, positive: Tensor) -> Tensor:
    """Each pair's weight in the mean over the positives of its level."""
    limits = torch.tensor([[grid.start, grid.start + grid.size] for grid in prediction.grids])
    starts, ends = to_device(limits, rows.device).unbind(1)
    places = rows[:, None] % prediction.boxes.shape[1]
    in_level = (places >= starts) & (places < ends) & positive[:, None]
    return (in_level / in_level.sum(0).clamp(min=1)).sum(1)


class AnchorLoss(nn.Module):
    """Box, objectness and class terms: each a mean over its level, summed over the levels.

    Called with a DensePrediction and its Targets, it gives those terms by name.

    Args:
        iou: The box loss, by name or as a function.
        balance: The objectness weight of each stride. By default YOLOv5's, which go by a level's position.
        scale_gains: Scale the gains as YOLOv5 does: all by 3 / levels, class by classes / 80, and objectness by
            (size / 640) squared.
    """

    def __init__(
        self,
        detector: Detector,
        assigner: Assigner,
        iou: str | BoxLoss = "ciou",
        box_gain: float = 0.05,
        objectness_gain: float = 1.0,
        class_gain: float = 0.5,
        balance: Mapping[int, float] | None = None,
        scale_gains: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(detector.head, AnchorHead):
            raise UserError("This loss needs a head with anchors. For an anchor-free head, use loss=task_aligned.")
        if isinstance(assigner, TaskAlignedAssigner):
            raise UserError("The task-aligned assigner needs the anchor-free head, and loss=task_aligned.")
        strides = [spec.stride for spec in detector.specs]
        weights = {int(stride): weight for stride, weight in (balance or {}).items()}
        if weights and not weights.keys() >= set(strides):
            raise UserError(f"loss.balance needs a weight for each of the strides {strides}.")
        self.balance = weights or dict(zip(strides, BALANCE_BY_POSITION[len(strides)], strict=True))
        self.assigner, self.box_term, self.scale_gains = assigner, BoxTerm(iou), scale_gains
        self.gains = {"box": box_gain, "objectness": objectness_gain, "class": class_gain}
        if scale_gains:
            self.gains = {name: gain * 3 / len(strides) for name, gain in self.gains.items()}
            self.gains["class"] *= detector.num_classes / 80

    def forward(self, prediction: DensePrediction, host_targets: Targets) -> dict[str, Tensor]:
        assert prediction.objectness is not None
        targets = host_targets.to(prediction.boxes.device)
        fixed_shape = machine_of(prediction.boxes.device).asynchronous and self.box_term.takes_unmatched_pairs
        with torch.no_grad():
            matches = self.assigner(prediction, targets)
            positions, objects, rows = matches.pairs(fixed_shape)
            positive = matches.positive.flatten()[positions]
            weights = _level_shares(prediction, rows, positive)
            # Where objects share a row, the last candidate sets its target and then the last object, as in YOLOv5.
            precedence = positions % matches.rows.shape[1] * len(matches.rows) + objects
            owns_row = wins_its_row(rows, positive, precedence, prediction.objectness.numel())

        predicted, true = take_rows(prediction.boxes, rows), targets.boxes[objects]
        box_losses = self.box_term(predicted, true)
        overlaps = self.box_term.overlaps(predicted, true, box_losses)
        class_logits = take_rows(prediction.class_logits, rows)
        wanted = torch.zeros_like(class_logits).scatter_(1, targets.labels[objects, None], 1.0)
        class_losses = F.binary_cross_entropy_with_logits(class_logits, wanted, reduction="none").mean(1)
        terms = {
            "box": (box_losses * weights).sum(),
            "objectness": self._objectness(prediction, targets, rows, overlaps, owns_row),
            "class": (class_losses * weights).sum(),
        }
        return {name: term * self.gains[name] for name, term in terms.items()}

    def _objectness(
        self, prediction: DensePrediction, targets: Targets, rows: Tensor, overlaps: Tensor, owns_row: Tensor
    ) -> Tensor:
        logits = prediction.objectness
        assert logits is not None
        wanted = overlaps.new_zeros(logits.numel()).index_add_(0, rows, overlaps * owns_row)
        losses = F.binary_cross_entropy_with_logits(logits, wanted.view_as(logits), reduction="none")
        if (ignored := ignored_rows(prediction, targets)) is not None:
            owners = torch.zeros_like(wanted).index_add_(0, rows, owns_row.float())
            losses = losses.masked_fill(ignored & (owners.view_as(logits) == 0), 0)
        levels = zip(prediction.grids, losses.split([grid.size for grid in prediction.grids], 1), strict=True)
        total = torch.stack([level.mean() * self.balance[grid.stride] for grid, level in levels]).sum()
        finest = prediction.grids[0]
        return total * (finest.height * finest.width * finest.stride**2 / 640**2 if self.scale_gains else 1)
