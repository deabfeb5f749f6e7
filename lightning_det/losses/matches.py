"""What assigners return, and the row look-ups that they share with the losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_det.structures import IGNORE_MASK_STRIDE, DensePrediction, Targets


@dataclass
class Matches:
    """A fixed number of candidate rows for each object, and which of them count.

    Shapes never depend on tensor values, so an accelerator is never made to wait for the host.
    """

    rows: Tensor  # [T, K], into the batch's flattened [B x N] predictions
    positive: Tensor  # [T, K]

    def positions(self) -> Tensor:
        """Flat positions in [T x K]: all of them or, on a CPU, where choosing is free, only the positives."""
        if self.rows.is_cpu:
            return self.positive.flatten().nonzero().squeeze(1)
        return torch.arange(self.rows.numel(), device=self.rows.device)

    def pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Those positions, their objects and their rows."""
        positions = self.positions()
        return positions, positions // self.rows.shape[1], self.rows.flatten()[positions]


def take_rows(dense: Tensor, rows: Tensor) -> Tensor:
    """[B, N, ...] at flat rows of any shape. Unlike indexing, this has a deterministic backward on a CPU."""
    return dense.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, *dense.shape[2:])


def best_claims(rows: Tensor, claimed: Tensor, merit: Tensor, total_rows: int) -> Tensor:
    """Of several objects that claim one row, keep the one of highest merit, and of those the last."""
    merit = merit.masked_fill(~claimed, -torch.inf)
    best = merit.new_full((total_rows,), -torch.inf).scatter_reduce_(0, rows.flatten(), merit.flatten(), "amax")
    claim = (
        torch.arange(rows.numel(), device=rows.device).view_as(rows).masked_fill(~claimed | (merit < best[rows]), -1)
    )
    winner = claim.new_full((total_rows,), -1).scatter_reduce_(0, rows.flatten(), claim.flatten(), "amax")
    return (claim >= 0) & (claim == winner[rows])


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
