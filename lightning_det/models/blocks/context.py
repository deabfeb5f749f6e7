"""Blocks that widen the receptive field. One that changes the width says so in `out_channels`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.models.blocks.attention import CBAM
from lightning_det.models.blocks.conv import Conv


def pooling_pyramid(x: Tensor) -> Tensor:
    """The input beside its 5, 9 and 13 pixel max-pools."""
    pools = [x]
    for _ in range(3):
        pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
    return torch.cat(pools, 1)


class SPPF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = Conv(channels, channels // 2)
        self.merge = Conv(4 * (channels // 2), channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(pooling_pyramid(self.enter(x)))


class SPPCSPC(nn.Module):
    """YOLOv7's pooling pyramid inside a cross-stage block. It halves the width."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = half = channels // 2
        self.before = nn.Sequential(Conv(channels, half), Conv(half, half, 3), Conv(half, half))
        self.after = nn.Sequential(Conv(4 * half, half), Conv(half, half, 3))
        self.bypass = Conv(channels, half)
        self.merge = Conv(2 * half, half)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.after(pooling_pyramid(self.before(x))), self.bypass(x)], 1))


def dilated_branch(channels: int, width: int, dilation: int) -> nn.Sequential:
    """A 1x1, then as many 3x3s as make a kernel of size `dilation`, then the dilated 3x3."""
    spread = [Conv(width, width, 3) for _ in range(dilation // 2)]
    return nn.Sequential(Conv(channels, width), *spread, Conv(width, width, 3, dilation=dilation))


class RFB(nn.Module):
    """Receptive field block: branches whose kernel and dilation grow together, and a shortcut."""

    def __init__(self, channels: int, dilations: Sequence[int] = (1, 3, 5), branch_ratio: float = 0.125) -> None:
        super().__init__()
        width = max(4, round(channels * branch_ratio))
        self.branches = nn.ModuleList(dilated_branch(channels, width, dilation) for dilation in dilations)
        self.merge = Conv(width * len(dilations), channels, activate=False)
        self.shortcut = Conv(channels, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.merge(torch.cat([branch(x) for branch in self.branches], 1)) + self.shortcut(x))


class CARFB(nn.Module):
    """SMT-YOLOv5's equations 4 to 8: RFB branches, with CBAM on those that are dilated."""

    def __init__(self, channels: int, dilations: Sequence[int] = (1, 3, 5, 7), branch_ratio: float = 0.125) -> None:
        super().__init__()
        width = max(4, round(channels * branch_ratio))
        self.branches = nn.ModuleList(
            dilated_branch(channels, width, dilation).append(CBAM(width) if dilation > 1 else nn.Identity())
            for dilation in dilations
        )
        self.shortcut = Conv(channels, width * len(dilations), activate=False)
        self.merge = Conv(width * len(dilations), channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.merge(torch.cat([branch(x) for branch in self.branches], 1) + self.shortcut(x)))
