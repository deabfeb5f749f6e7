"""Convolution units, and their folding for inference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.machine import machine_of
from lightning_det.ops import packed, winograd


def scaled_width(channels: float, width: float) -> int:
    return max(8, -int(-channels * width // 8) * 8)


def scaled_depth(repeats: int, depth: float) -> int:
    return max(1, round(repeats * depth))


class FastConv2d(nn.Conv2d):
    """An `nn.Conv2d` that takes another route where the CPU's default one is slow."""

    # Set by an owner that will never change the weights again, so that they are transformed only once.
    frozen = False
    _kernel: Tensor | None = None
    _packed: packed.PackedConvolution | None = None

    def packed_for(self, x: Tensor) -> packed.PackedConvolution | None:
        if not (self.frozen and packed.is_faster(self, x)):
            return None
        if self._packed is None:
            self._packed = packed.PackedConvolution(self, x)
        return self._packed

    def forward(self, x: Tensor) -> Tensor:
        if convolve := self.packed_for(x):
            return convolve(x, silu=False)
        if self._has_slow_bf16_backward(x):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x.float()).to(x.dtype)
        if not winograd.is_faster(self, x):
            return super().forward(x)
        kernel = winograd.transform_kernel(self.weight) if self._kernel is None else self._kernel
        if self.frozen:
            self._kernel = kernel
        return winograd.convolve(x, kernel, self.bias)

    def _has_slow_bf16_backward(self, x: Tensor) -> bool:
        """For strided or large depthwise kernels, oneDNN's is up to twenty times slower than its fp32 one."""
        awkward = self.groups == self.in_channels > 1 and (self.stride[0] > 1 or self.kernel_size[0] > 3)
        return awkward and x.requires_grad and torch.is_autocast_enabled("cpu") and machine_of(x.device).cpu_kernels


def speed_up_convolutions(model: nn.Module) -> None:
    """Make a library's plain convolutions FastConv2d, in place."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d:
            layer.__class__ = FastConv2d


class BatchNorm(nn.BatchNorm2d):
    """With a momentum, torch's count of batches is never read, and costs an accelerator one launch a layer."""

    def forward(self, x: Tensor) -> Tensor:
        if self.momentum is None or not self.track_running_stats:
            return super().forward(x)
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, self.training, self.momentum, self.eps)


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
        self.conv = FastConv2d(in_channels, out_channels, kernel, stride, padding, dilation, bias=False)
        self.norm: nn.Module = BatchNorm(out_channels, eps=1e-3, momentum=0.03)
        self.activate = activate
        self.out_channels = out_channels

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.norm, nn.Identity) and (convolve := self.conv.packed_for(x)):
            return convolve(x, silu=self.activate)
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
