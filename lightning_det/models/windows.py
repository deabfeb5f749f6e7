"""Features of a frame, made from windows of the size that the network was trained on.

A block that pools its whole map, or that reaches beyond a crop, has learned on the statistics of crops. In a window
it meets those again. The windows' middles are joined into whole maps, so the head and NMS see one frame.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor


class _Cut(NamedTuple):
    """How one side of the frame is cut, in cells of the coarsest level."""

    cells: int
    width: int  # of a window
    margin: int
    step: int
    windows: int

    @classmethod
    def of(cls, cells: int, window: int) -> _Cut:
        # A window's outer cells only give context, except at the frame's edge.
        margin = 1 if window > 2 else 0
        step = window - 2 * margin
        width = cast(int, torch.sym_min(window, cells))  # an export leaves the frame's size free
        return cls(cells, width, margin, step, (cells + step - 1) // step)

    def _starts(self, windows: Tensor) -> Tensor:
        return (windows * self.step - self.margin).clamp(0, self.cells - self.width)

    def taken(self, per_cell: int, device: torch.device) -> Tensor:
        """The frame's pixels that the windows hold, one window after the other."""
        starts = self._starts(torch.arange(self.windows, device=device)) * per_cell
        return (starts[:, None] + torch.arange(self.width * per_cell, device=device)).flatten()

    def kept(self, per_cell: int, device: torch.device) -> Tensor:
        """For each pixel of a whole map, its place in such a row of windows."""
        pixels = torch.arange(self.cells * per_cell, device=device)
        windows = pixels // (self.step * per_cell)
        return pixels + (windows * self.width - self._starts(windows)) * per_cell


def features_in_windows(
    features: Callable[[Tensor], list[Tensor]], images: Tensor, window: int, stride: int
) -> list[Tensor]:
    """Maps of the shapes that `features(images)` would have. `stride` is that of the coarsest."""
    (batch, colours, height, width), device = images.shape, images.device
    rows, columns = (_Cut.of(side // stride, window // stride) for side in (height, width))
    pixels = images.permute(0, 2, 3, 1)
    pixels = pixels.index_select(1, rows.taken(stride, device)).index_select(2, columns.taken(stride, device))
    size = rows.width * stride, columns.width * stride
    windows = pixels.view(batch, rows.windows, size[0], columns.windows, size[1], colours).transpose(2, 3).flatten(0, 2)
    joined = []
    for x in features(windows.permute(0, 3, 1, 2)):
        per_cell = x.shape[2] // rows.width
        x = x.permute(0, 2, 3, 1).unflatten(0, (batch, rows.windows, columns.windows)).transpose(2, 3)
        x = x.flatten(3, 4).flatten(1, 2)
        x = x.index_select(1, rows.kept(per_cell, device)).index_select(2, columns.kept(per_cell, device))
        joined.append(x.permute(0, 3, 1, 2))
    return joined
