"""A deformable convolution as a block for any slot."""

import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.models.blocks.conv import BatchNorm
from lightning_det.models.blocks.dyhead import DeformableConv, steering_conv
from lightning_det.ops.deformable import deform_conv
from lightning_det.ops.sampling_plan import TAPS


class Deformable(nn.Module):
    """A modulated deformable 3x3 that predicts its own offsets and masks, then BatchNorm and SiLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.offsets = steering_conv(channels)
        self.conv = DeformableConv(channels, BatchNorm(channels, eps=1e-3, momentum=0.03))

    def forward(self, x: Tensor) -> Tensor:
        offset, mask = self.offsets(x).split([2 * TAPS, TAPS], 1)
        convolve = self.conv.operator or deform_conv
        return F.silu(self.conv.norm(convolve(x, offset, mask.sigmoid(), self.conv.weight, 1)))
