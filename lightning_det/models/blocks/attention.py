"""Attention blocks. Each takes its input's width and keeps the shape, so it fits any slot."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.machine import machine_of
from lightning_det.models.blocks.conv import Conv, scaled_width


def channel_mlp(channels: int, hidden: int, outputs: int, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, hidden, 1, bias=bias), nn.ReLU(), nn.Conv2d(hidden, outputs, 1, bias=bias))


def spatial_mean(x: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16 and machine_of(x.device).cpu_kernels:
        # `mean` would first copy the map to fp32, in which `sum` accumulates anyway.
        return x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
    return x.mean((2, 3), keepdim=True)


class SE(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.gate = channel_mlp(channels, max(8, channels // reduction), channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(spatial_mean(x)).sigmoid()


class CBAM(nn.Module):
    """Channel attention from mean and maximum, then spatial attention from the same."""

    def __init__(self, channels: int, reduction: int = 16, kernel: int = 7) -> None:
        super().__init__()
        self.channel_gate = channel_mlp(channels, max(4, channels // reduction), channels, bias=False)
        self.spatial_gate = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([spatial_mean(x), x.amax((2, 3), keepdim=True)], 2)
        # CUDA's autocast would sum in fp32, and the whole map would follow.
        x = x * self.channel_gate(pooled).sum(2, keepdim=True, dtype=x.dtype).sigmoid()
        return x * self.spatial_gate(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()


class SimAM(nn.Module):
    """Parameter-free attention: a pixel weighs more the further it lies from its channel's mean."""

    def __init__(self, channels: int, regulariser: float = 1e-4) -> None:
        super().__init__()
        self.regulariser = regulariser

    def forward(self, x: Tensor) -> Tensor:
        deviation = (x - spatial_mean(x)).square()
        others: Any = torch.sym_max(x.shape[2] * x.shape[3] - 1, 1)
        variance = deviation.sum((2, 3), keepdim=True) / others
        return x * torch.sigmoid(deviation / (4 * (variance + self.regulariser)) + 0.5)


class CoordinateAttention(nn.Module):
    """One gate for each row and one for each column, from a shared embedding of their means."""

    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden = max(8, channels // reduction)
        self.embed = nn.Sequential(nn.Conv2d(channels, hidden, 1, bias=False), nn.BatchNorm2d(hidden, 1e-3, 0.03))
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = torch.cat([x.mean(3), x.mean(2)], 2).unsqueeze(3)
        rows, columns = F.hardswish(self.embed(means)).split([x.shape[2], x.shape[3]], 2)
        return x * self.row_gate(rows).sigmoid() * self.column_gate(columns).sigmoid().transpose(2, 3)


class ScSE(SE):
    """Concurrent spatial and channel squeeze and excitation: the sum of the map gated by pixel and by channel."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__(channels, reduction)
        self.spatial_gate = nn.Conv2d(channels, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x * self.spatial_gate(x).sigmoid()


class GAM(nn.Module):
    """Global attention mechanism: two gates with a value for each channel and pixel, so that nothing is pooled."""

    def __init__(self, channels: int, reduction: int = 4, kernel: int = 7) -> None:
        super().__init__()
        hidden = max(4, channels // reduction)
        self.channel_gate = channel_mlp(channels, hidden, channels)
        self.spatial_gate = nn.Sequential(
            Conv(channels, hidden, kernel, activate=False), nn.ReLU(), Conv(hidden, channels, kernel, activate=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.channel_gate(x).sigmoid()
        return x * self.spatial_gate(x).sigmoid()


class ResidualSimAM(nn.Module):
    """A 1x1 to `hidden_ratio` of the width, a 3x3 back and SimAM, added to the input."""

    def __init__(self, channels: int, hidden_ratio: float = 0.5) -> None:
        super().__init__()
        hidden = scaled_width(channels, hidden_ratio)
        self.branch = nn.Sequential(Conv(channels, hidden), Conv(hidden, channels, 3), SimAM(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class NonLocal(nn.Module):
    """Each pixel adds a mean of all pixels, weighted by their likeness to it (the embedded Gaussian form).

    Its cost grows with the square of the map's area, so it suits the coarsest level.
    """

    def __init__(self, channels: int, reduction: int = 2) -> None:
        super().__init__()
        hidden = max(8, channels // reduction)
        self.embed = nn.Conv2d(channels, 3 * hidden, 1)
        self.restore = Conv(hidden, channels, activate=False)
        # The block starts as the identity, so it can be put into a trained network.
        nn.init.zeros_(self.restore.norm.get_parameter("weight"))

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.embed(x).flatten(2).transpose(1, 2).unsqueeze(1).chunk(3, 3)
        context = F.scaled_dot_product_attention(queries, keys, values).squeeze(1)
        return x + self.restore(context.transpose(1, 2).unflatten(2, x.shape[2:]))
