"""What assigners return, and the row look-ups that they share with the losses."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_det.structures import IGNORE_MASK_STRIDE, DensePrediction, Targets

# The bits of the smallest normal float. Smaller ones are read as zero on some devices.
_SMALLEST_NORMAL = 2**23


@dataclass
class Matches:
    """What an assigner gives: a fixed number of candidate rows for each of the T objects, and which of them count.

    Shapes never depend on tensor values, so an accelerator is never made to wait for the host.
    """

    rows: Tensor  # [T, K], into the batch's flattened [B x N] predictions
    positive: Tensor  # [T, K]
    quality: Tensor | None = None  # [T, K]: the class score that an anchor-free head should learn; by default 1

    def pairs(self, fixed_shape: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Flat positions in [T x K], their objects and their rows: of all candidates, or only of the positives."""
        if fixed_shape:
            positions = torch.arange(self.rows.numel(), device=self.rows.device)
        else:
            positions = self.positive.flatten().nonzero().squeeze(1)
        return positions, positions // self.rows.shape[1], self.rows.flatten()[positions]


Assigner = Callable[[DensePrediction, Targets], Matches]


def take_rows(dense: Tensor, rows: Tensor) -> Tensor:
    """[B, N, ...] at flat rows of any shape. Unlike indexing, this has a deterministic backward on a CPU."""
    return dense.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, *dense.shape[2:])


def wins_its_row(rows: Tensor, claimed: Tensor, merit: Tensor, total_rows: int) -> Tensor:
    """The claims whose merit is the highest on their row. Whole merits are from 0 to about 2 ** 31."""
    if not merit.is_floating_point():
        # MPS may lack an integer `amax`. The bits of positive floats sort as the floats do.
        merit = (merit.int() + _SMALLEST_NORMAL).view(torch.float32)
    merit = merit.masked_fill(~claimed, -torch.inf)
    best = merit.new_full((total_rows,), -torch.inf).scatter_reduce_(0, rows.flatten(), merit.flatten(), "amax")
    return claimed & (merit >= best[rows])


def best_claims(rows: Tensor, claimed: Tensor, merit: Tensor, total_rows: int) -> Tensor:
    """Of several objects that claim one row, keep the one of highest merit, and of those the last."""
    places = torch.arange(rows.numel(), device=rows.device).view_as(rows)
    # A diverged model's NaN must keep its claim, and so reach the loss.
    best = wins_its_row(rows, claimed, merit.nan_to_num(0, torch.inf, -torch.inf), total_rows)
    return wins_its_row(rows, best, places, total_rows)


def ignored_rows(prediction: DensePrediction, targets: Targets) -> Tensor | None:
    """[B, N]: the cells whose centre lies in an ignored region."""
    if targets.ignored is None:
        return None
    levels = []
    for grid in prediction.grids:
        step = grid.stride // IGNORE_MASK_STRIDE
        levels.append(
            targets.ignored[:, step // 2 :: step, step // 2 :: step].flatten(1).repeat_interleave(grid.anchors, 1)
        )
    return torch.cat(levels, 1)
