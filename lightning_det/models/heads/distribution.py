"""YOLOv8's anchor-free head: each side of a box is a distribution over distances."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_det.models.blocks.conv import Conv
from lightning_det.models.heads.grid import as_rows, cell_geometry, grids_of
from lightning_det.structures import DensePrediction, FeatureSpec


def _branch(channels: int, hidden: int, outputs: int, bias: Tensor | float) -> nn.Sequential:
    last = nn.Conv2d(hidden, outputs, 1)
    last.get_parameter("bias").data[:] = bias
    return nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, hidden, 3), last)


class DistributionHead(nn.Module):
    """`start_slope` tilts the starting distribution towards short distances. At 0, as in YOLOv8, boxes start fifteen
    strides wide; a tiny object's loss is weighted by its IoU with them, and so it is hardly learned.
    """

    def __init__(
        self, specs: Sequence[FeatureSpec], num_classes: int, bins: int = 16, start_slope: float = 0.5
    ) -> None:
        super().__init__()
        self.specs, self.num_classes, self.bins = list(specs), num_classes, bins
        finest, start = specs[0].channels, (1 - start_slope * torch.arange(bins)).repeat(4)
        self.sides = nn.ModuleList(
            _branch(spec.channels, max(4 * bins, finest // 4), 4 * bins, start) for spec in specs
        )
        # About five objects in a 640 px image, spread evenly over the classes.
        priors = [math.log(5 / num_classes / (640 / spec.stride) ** 2) for spec in specs]
        self.classes = nn.ModuleList(
            _branch(spec.channels, max(finest, min(num_classes, 100)), num_classes, prior)
            for spec, prior in zip(specs, priors, strict=True)
        )

    def forward(self, features: list[Tensor]) -> DensePrediction:
        grids = grids_of(features, self.specs)
        sides = as_rows([branch(x) for branch, x in zip(self.sides, features, strict=True)], 4 * self.bins)
        sides = sides.unflatten(2, (4, self.bins))
        class_logits = as_rows([branch(x) for branch, x in zip(self.classes, features, strict=True)], self.num_classes)
        centres, strides = cell_geometry(grids, sides.device)
        # The loss decodes its few positives again, so backward never visits the other cells' softmax.
        return DensePrediction(decode_sides(sides.detach(), centres, strides), class_logits, grids, side_logits=sides)


def decode_sides(side_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    bins = torch.arange(side_logits.shape[-1], device=side_logits.device, dtype=torch.float32)
    # Not a matrix product, which autocast would round to 16 bits.
    distances = (side_logits.softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)
