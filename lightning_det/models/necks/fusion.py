"""Ways to join feature maps of one size. Each takes the inputs' widths and the level's, and says `out_channels`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_det.models.blocks.conv import Conv


class Concatenate(nn.Module):
    def __init__(self, widths: Sequence[int], channels: int) -> None:
        super().__init__()
        self.out_channels = sum(widths)

    def forward(self, features: list[Tensor]) -> Tensor:
        return torch.cat(features, 1)


class WeightedSum(nn.Module):
    """BiFPN's fast normalised fusion, after 1x1 projections where widths differ."""

    def __init__(self, widths: Sequence[int], channels: int, epsilon: float = 1e-4) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Identity() if width == channels else Conv(width, channels) for width in widths
        )
        self.weights = nn.Parameter(torch.ones(len(widths)))
        self.epsilon = epsilon
        self.out_channels = channels

    def forward(self, features: list[Tensor]) -> Tensor:
        weights = self.weights.relu()
        shares = (weights / (weights.sum() + self.epsilon)).to(features[0].dtype).unbind()
        total = self.projections[0](features[0]) * shares[0]
        for index in range(1, len(features)):
            total = torch.addcmul(total, self.projections[index](features[index]), shares[index])
        return total
