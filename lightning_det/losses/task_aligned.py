"""Task-aligned assignment on a list of (object, cell) pairs, with no batch x objects x cells tensor."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_det.losses.matches import Matches, best_claims, take_rows
from lightning_det.machine import to_device
from lightning_det.ops.iou import paired_iou
from lightning_det.structures import DensePrediction, Grid, Targets

PAIRS_A_CHUNK = 2**20
# Keeps an object's candidates ranked, and its target above zero, while no prediction overlaps it yet.
MIN_OVERLAP = 1e-3


def _windows(boxes: Tensor, grids: Sequence[Grid], min_side: float) -> Tensor:
    """[T, levels, 4]: first row, grid width, window width and count of the cells whose centre is in the box."""
    centres, half = (boxes[:, :2] + boxes[:, 2:]) / 2, ((boxes[:, 2:] - boxes[:, :2]) / 2).clamp(min=min_side / 2)
    windows = []
    for grid in grids:
        limit = torch.tensor([grid.width, grid.height])
        first = (((centres - half) / grid.stride + 0.5).floor().long()).clamp(min=0)
        end = (((centres + half) / grid.stride - 0.5).ceil().long()).minimum(limit)
        extent = (end - first).clamp(min=0)
        start = grid.start + first[:, 1] * grid.width + first[:, 0]
        windows.append(torch.stack([start, torch.full_like(start, grid.width), extent[:, 0], extent.prod(1)], 1))
    return torch.stack(windows, 1)


def _chunks(counts: Tensor) -> Iterator[tuple[slice, int]]:
    """Runs of objects with about PAIRS_A_CHUNK pairs, and the exact number."""
    start = 0
    for size in (counts.cumsum(0) // PAIRS_A_CHUNK).unique_consecutive(return_counts=True)[1].tolist():
        yield slice(start, start + size), int(counts[start : start + size].sum())
        start += size


class TaskAlignedAssigner:
    """Each object takes the `top_k` cells inside it with the highest score^alpha x CIoU^beta.

    With `widen`, a side shorter than the finest stride is widened to it when looking for cells,
    so that even an object that lies between the cell centres has one.
    """

    def __init__(self, top_k: int = 10, alpha: float = 0.5, beta: float = 6.0, widen: bool = True) -> None:
        self.top_k, self.alpha, self.beta, self.widen = top_k, alpha, beta, widen

    def __call__(self, prediction: DensePrediction, targets: Targets) -> Matches:
        # Pair counts come from the host's boxes, so the device is never read.
        host_boxes = targets.boxes if targets.host_boxes is None else targets.host_boxes
        device = prediction.boxes.device
        shape = (len(host_boxes), self.top_k)
        rows = torch.zeros(shape, dtype=torch.long, device=device)
        found = torch.zeros(shape, dtype=torch.bool, device=device)
        overlap, alignment = torch.zeros(shape, device=device), torch.zeros(shape, device=device)
        host_windows = _windows(host_boxes, prediction.grids, prediction.grids[0].stride + 1e-2 if self.widen else 0)
        windows = to_device(host_windows, device)
        for part, pairs in _chunks(host_windows[..., 3].sum(1)):
            if pairs:
                chunk = Targets(targets.boxes[part], targets.labels[part], targets.images[part])
                rows[part], found[part], overlap[part], alignment[part] = self._best_cells(
                    prediction, chunk, windows[part], pairs
                )

        positive = best_claims(rows, found, overlap, prediction.boxes.shape[:2].numel())
        alignment = alignment.masked_fill(~positive, -1e30)
        quality = (alignment - alignment.amax(1, keepdim=True)).exp() * (overlap * positive).amax(1, keepdim=True)
        return Matches(rows, positive, quality * positive)

    def _best_cells(
        self, prediction: DensePrediction, targets: Targets, windows: Tensor, pairs: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        start, pitch, width, count = windows.flatten(0, 1).unbind(1)
        window = torch.repeat_interleave(count, output_size=pairs)
        place = torch.arange(pairs, device=count.device) - (count.cumsum(0) - count)[window]
        objects, line = window // windows.shape[1], place // width[window]
        rows = (
            targets.images[objects] * prediction.boxes.shape[1] + start[window] + line * (pitch - width)[window] + place
        )

        overlap = paired_iou(take_rows(prediction.boxes, rows), targets.boxes[objects], "ciou").clamp_(min=MIN_OVERLAP)
        logits = prediction.class_logits.flatten(0, 1)[rows, targets.labels[objects]]
        alignment = (self.alpha * F.logsigmoid(logits) + self.beta * overlap.log()).clamp_(max=0)
        # The bits of a positive float sort as the float does, so one integer sort ranks within each object.
        order = ((objects << 32) + alignment.abs().view(torch.int32)).argsort(stable=True)

        per_object = windows[..., 3].sum(1, keepdim=True)
        rank = torch.arange(self.top_k, device=count.device)
        best = order[(per_object.cumsum(0) - per_object + rank).clamp_(max=pairs - 1)]
        return rows[best], rank < per_object, overlap[best], alignment[best]
