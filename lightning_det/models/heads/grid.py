"""The flat row order that all heads and losses share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_det.structures import FeatureSpec, Grid


class ClassRows(NamedTuple):
    """How a tensor's first axis holds the classes: in `groups` runs, each after `leading` rows of other outputs."""

    groups: int
    leading: int


def grids_of(features: Sequence[Tensor], specs: Sequence[FeatureSpec], anchors: int = 1) -> list[Grid]:
    grids: list[Grid] = []
    for x, spec in zip(features, specs, strict=True):
        grids.append(
            Grid(spec.stride, x.shape[2], x.shape[3], anchors, grids[-1].start + grids[-1].size if grids else 0)
        )
    return grids


def as_rows(maps: Sequence[Tensor], columns: int) -> Tensor:
    """Maps of [B, anchors x columns, H, W] as one fp32 [B, N, columns]."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, columns) for x in maps], 1).float()


def cell_geometry(grids: Sequence[Grid], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each row's cell centre in pixels [N, 2], and its stride [N, 1]."""
    tables = []
    for grid in grids:
        ys, xs = (
            (torch.arange(n, device=device, dtype=torch.float32) + 0.5) * grid.stride for n in (grid.height, grid.width)
        )
        ys, xs = torch.meshgrid(ys, xs, indexing="ij")
        cells = torch.stack([xs, ys, torch.full_like(xs, grid.stride)], -1)
        tables.append(cells.unsqueeze(2).expand(-1, -1, grid.anchors, -1).reshape(-1, 3))
    table = torch.cat(tables)
    return table[:, :2], table[:, 2:]
