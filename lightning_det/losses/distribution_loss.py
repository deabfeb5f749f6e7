"""The loss of YOLOv8."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.errors import UserError
from lightning_det.losses.anchor_assigners import ShapeAssigner
from lightning_det.losses.box_losses import BoxLoss, BoxTerm
from lightning_det.losses.matches import Assigner, Matches, best_claims, ignored_rows, take_rows
from lightning_det.machine import machine_of
from lightning_det.models import Detector, DistributionHead
from lightning_det.models.heads.distribution import decode_sides
from lightning_det.models.heads.grid import cell_geometry
from lightning_det.ops.iou import paired_iou
from lightning_det.structures import DensePrediction, Targets


def distribution_focal_loss(side_logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, averaged over the four sides."""
    distances = distances.clamp(0, side_logits.shape[-1] - 1.01).unsqueeze(-1)
    below = distances.long()
    log_odds = side_logits.log_softmax(-1)
    return -log_odds.gather(-1, below).lerp(log_odds.gather(-1, below + 1), distances - below).mean((-2, -1))


def _target_scores(prediction: DensePrediction, targets: Targets, matches: Matches) -> Tensor:
    """[T, K]. Without the assigner's own, a cell learns a score of 1 for the claimant that it overlaps most."""
    if matches.quality is not None:
        return matches.quality * matches.positive
    overlaps = paired_iou(take_rows(prediction.boxes, matches.rows), targets.boxes[:, None])
    return best_claims(matches.rows, matches.positive, overlaps, prediction.boxes.shape[:2].numel()).float()


class DistributionLoss(nn.Module):
    """Box, class and distribution terms, each divided by the sum of the target scores.

    Called with a DensePrediction and its Targets, it gives those terms by name. `iou` is the box loss, by name or as
    a function.
    """

    def __init__(
        self,
        detector: Detector,
        assigner: Assigner,
        iou: str | BoxLoss = "ciou",
        box_gain: float = 7.5,
        class_gain: float = 0.5,
        distribution_gain: float = 1.5,
    ) -> None:
        super().__init__()
        if not isinstance(detector.head, DistributionHead):
            raise UserError(
                "This loss needs the anchor-free head. For a head with anchors, use loss=anchor or loss=ota."
            )
        if isinstance(assigner, ShapeAssigner):
            raise UserError("This assigner needs a head with anchors, and loss=anchor or loss=ota.")
        self.assigner, self.box_term = assigner, BoxTerm(iou)
        self.negative_bins = detector.head.negative_bins
        self.gains = {"box": box_gain, "class": class_gain, "distribution": distribution_gain}

    def forward(self, prediction: DensePrediction, host_targets: Targets) -> dict[str, Tensor]:
        assert prediction.side_logits is not None
        targets = host_targets.to(prediction.boxes.device)
        fixed_shape = machine_of(prediction.boxes.device).asynchronous and self.box_term.takes_unmatched_pairs
        with torch.no_grad():
            matches = self.assigner(prediction, targets)
            positions, objects, rows = matches.pairs(fixed_shape)
            weights = _target_scores(prediction, targets, matches).flatten()[positions]
            boxes = targets.boxes[objects]
            cells = rows % prediction.boxes.shape[1]
            centres, strides = (table[cells] for table in cell_geometry(prediction.grids, rows.device))

        sides = take_rows(prediction.side_logits, rows)
        # Decoding the few matches again keeps the backward pass away from the other cells' softmax.
        predicted = decode_sides(sides, centres, strides, self.negative_bins)
        distances = torch.cat([centres - boxes[:, :2], boxes[:, 2:] - centres], 1) / strides + self.negative_bins
        # Binary cross-entropy is softplus(x) - target * x, so no dense target is needed.
        background = F.softplus(prediction.class_logits).sum(2)
        if (ignored := ignored_rows(prediction, targets)) is not None:
            claimed = weights.new_zeros(ignored.numel()).index_add_(0, rows, weights).view_as(ignored) > 0
            background = background.masked_fill(ignored & ~claimed, 0)
        own_logits = take_rows(prediction.class_logits, rows).gather(1, targets.labels[objects, None]).squeeze(1)
        terms = {
            "box": (self.box_term(predicted, boxes) * weights).sum(),
            "class": background.sum() - (own_logits * weights).sum(),
            "distribution": (distribution_focal_loss(sides, distances) * weights).sum(),
        }
        total_weight = weights.sum().clamp(min=1)
        return {name: term * self.gains[name] / total_weight for name, term in terms.items()}
