"""Assigners for anchor heads. Candidates run over levels, then five cells, then anchors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_det.losses.matches import Matches, best_claims, take_rows
from lightning_det.machine import to_device
from lightning_det.ops.iou import paired_iou
from lightning_det.structures import DensePrediction, Grid, Targets

# In cells: an object's own, and its neighbours to the left, above, to the right and below.
_NEIGHBOURS = [[0, 0], [-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]]


def _cells_near(centres: Tensor, grids: list[Grid]) -> tuple[Tensor, Tensor]:
    """[T, levels, 5]: the first row of each cell, and whether it is the object's own or lies on its centre's side."""
    table = torch.tensor([[grid.width, grid.height, grid.stride, grid.start] for grid in grids])
    sizes, strides, starts = to_device(table, centres.device).split([2, 1, 1], 1)
    places = centres[:, None] / strides
    distances = torch.cat([places, sizes - places], 2)
    near = F.pad((distances % 1 < 0.5) & (distances > 1), (1, 0), value=True)
    cells = (places[:, :, None] + to_device(torch.tensor(_NEIGHBOURS), centres.device)).long()
    columns, lines = cells.clamp_(min=0).minimum(sizes[:, None] - 1).unbind(3)
    return starts + (lines * sizes[:, :1] + columns) * grids[0].anchors, near


class ShapeAssigner:
    """YOLOv3 and v5: an anchor matches an object if neither side differs by `max_ratio` or more."""

    def __init__(self, max_ratio: float = 4.0) -> None:
        self.max_ratio = max_ratio

    def __call__(self, prediction: DensePrediction, targets: Targets) -> Matches:
        assert prediction.anchors is not None
        centres = (targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2
        ratios = (targets.boxes[:, 2:] - targets.boxes[:, :2])[:, None, None] / prediction.anchors
        fits = ratios.maximum(1 / ratios).amax(3) < self.max_ratio
        cells, near = _cells_near(centres, prediction.grids)
        rows = cells[..., None] + torch.arange(fits.shape[2], device=cells.device)
        first_rows = targets.images[:, None] * prediction.boxes.shape[1]
        return Matches(rows.flatten(1) + first_rows, (near[..., None] & fits[:, :, None]).flatten(1))


class OptimalTransportAssigner(ShapeAssigner):
    """YOLOv7's simplified OTA: each object keeps its k cheapest candidates, k being the sum of its best IoUs.

    An object chooses among its own shape matches rather than all of the image's, which bounds the memory.
    """

    def __init__(self, max_ratio: float = 4.0, top_ious: int = 10, iou_cost: float = 3.0) -> None:
        super().__init__(max_ratio)
        self.top_ious, self.iou_cost = top_ious, iou_cost

    def __call__(self, prediction: DensePrediction, targets: Targets) -> Matches:
        assert prediction.objectness is not None
        candidates = super().__call__(prediction, targets)
        rows, allowed = candidates.rows, candidates.positive
        ious = paired_iou(take_rows(prediction.boxes, rows), targets.boxes[:, None]) * allowed
        quota = ious.topk(min(self.top_ious, rows.shape[1]), 1).values.sum(1, keepdim=True).long().clamp_(min=1)
        scores = (
            take_rows(prediction.class_logits, rows).sigmoid()
            * take_rows(prediction.objectness, rows).sigmoid()[..., None]
        )
        wanted = targets.labels[:, None, None] == torch.arange(scores.shape[2], device=rows.device)
        class_cost = -torch.where(wanted, scores.sqrt(), 1 - scores.sqrt()).clamp_(min=1e-8).log_().sum(2)
        cost = (class_cost - self.iou_cost * (ious + 1e-8).log()).masked_fill(~allowed, torch.inf)
        chosen = allowed & (cost.argsort(dim=1, stable=True).argsort(1) < quota)
        return Matches(rows, best_claims(rows, chosen, -cost, prediction.objectness.numel()))
