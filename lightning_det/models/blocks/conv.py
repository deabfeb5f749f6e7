"""Convolution units, and their folding for inference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def scaled_width(channels: float, width: float) -> int:
    return max(8, -int(-channels * width // 8) * 8)


def scaled_depth(repeats: int, depth: float) -> int:
    return max(1, round(repeats * depth))


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        dilation: int = 1,
        activate: bool = True,
    ) -> None:
        super().__init__()
        padding = dilation * (kernel - 1) // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(out_channels, eps=1e-3, momentum=0.03)
        self.activate = activate
        self.out_channels = out_channels

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.silu(x, inplace=not x.requires_grad) if self.activate else x

    def fuse(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d | nn.SyncBatchNorm):
            self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class RepConv(nn.Module):
    """Parallel 3x3 and 1x1 convolutions in training, which fold into one 3x3."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.wide = Conv(in_channels, out_channels, 3, activate=False)
        self.narrow: Conv | None = Conv(in_channels, out_channels, 1, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) if self.narrow is None else self.wide(x) + self.narrow(x))

    @torch.no_grad()
    def fuse(self) -> None:
        if self.narrow is not None:
            self.wide.fuse()
            self.narrow.fuse()
            self.wide.conv.weight += F.pad(self.narrow.conv.weight, (1, 1, 1, 1))
            self.wide.conv.get_parameter("bias").add_(self.narrow.conv.get_parameter("bias"))
            self.narrow = None


class PoolAndStride(nn.Module):
    """Halves the resolution by max-pooling and by a strided convolution, side by side."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.pooled = nn.Sequential(nn.MaxPool2d(2), Conv(in_channels, half))
        self.strided = nn.Sequential(Conv(in_channels, half), Conv(half, half, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.strided(x), self.pooled(x)], 1)
