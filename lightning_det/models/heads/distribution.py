"""YOLOv8's anchor-free head: each side of a box is a distribution over distances."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_det.errors import require_range
from lightning_det.models.blocks.conv import Conv
from lightning_det.models.heads.grid import ClassRows, as_rows, cell_geometry, grids_of
from lightning_det.structures import DensePrediction, FeatureSpec


def _branch(channels: int, hidden: int, convs: int, outputs: int, bias: Tensor | float) -> nn.Sequential:
    widths = [channels] + [hidden] * convs
    last = nn.Conv2d(widths[-1], outputs, 1)
    last.get_parameter("bias").data[:] = bias
    return nn.Sequential(*(Conv(width, hidden, 3) for width in widths[:-1]), last)


def decode_sides(side_logits: Tensor, centres: Tensor, strides: Tensor, negative_bins: int) -> Tensor:
    """Boxes from the expected distance of each side."""
    bins = torch.arange(side_logits.shape[-1], device=side_logits.device, dtype=torch.float32) - negative_bins
    # Not a matrix product, which autocast would round to 16 bits.
    distances = (side_logits.softmax(-1) * bins).sum(-1) * strides
    near, far = centres - distances[..., :2], centres + distances[..., 2:]
    return torch.cat([near, far.maximum(near) if negative_bins else far], -1)


class DistributionHead(nn.Module):
    """Two branches a level, each of `convs` 3x3s and a 1x1.

    `start_slope` tilts the starting distribution towards short distances. At 0, as in YOLOv8, boxes start fifteen
    strides wide; a tiny object's loss is weighted by its IoU with them, and so it is hardly learned.
    `negative_bins` of the bins lie below zero, so that a cell can describe a box that does not hold its centre.
    """

    def __init__(
        self,
        specs: Sequence[FeatureSpec],
        num_classes: int,
        bins: int = 16,
        start_slope: float = 0.5,
        convs: int = 2,
        negative_bins: int = 0,
    ) -> None:
        super().__init__()
        require_range("model.head.bins", bins, 2, whole=True)
        require_range("model.head.convs", convs, 0, whole=True)
        require_range("model.head.negative_bins", negative_bins, 0, bins - 2, whole=True)
        self.specs, self.num_classes, self.bins, self.negative_bins = list(specs), num_classes, bins, negative_bins
        finest = specs[0].channels
        start = (1 - start_slope * (torch.arange(bins) - negative_bins).abs()).repeat(4)
        self.sides = nn.ModuleList(
            _branch(spec.channels, max(4 * bins, finest // 4), convs, 4 * bins, start) for spec in specs
        )
        # About five objects in a 640 px image, spread evenly over the classes.
        priors = [math.log(5 / num_classes / (640 / spec.stride) ** 2) for spec in specs]
        self.classes = nn.ModuleList(
            _branch(spec.channels, max(finest, min(num_classes, 100)), convs, num_classes, prior)
            for spec, prior in zip(specs, priors, strict=True)
        )

    def forward(self, features: list[Tensor]) -> DensePrediction:
        grids = grids_of(features, self.specs)
        sides = as_rows([branch(x) for branch, x in zip(self.sides, features, strict=True)], 4 * self.bins)
        sides = sides.unflatten(2, (4, self.bins))
        class_logits = as_rows([branch(x) for branch, x in zip(self.classes, features, strict=True)], self.num_classes)
        centres, strides = cell_geometry(grids, sides.device)
        boxes = decode_sides(sides, centres, strides, self.negative_bins)
        return DensePrediction(boxes, class_logits, grids, side_logits=sides)

    def class_tensors(self) -> dict[str, ClassRows]:
        last = len(self.classes[0]) - 1  # type: ignore[arg-type]
        layers = [f"classes.{level}.{last}" for level in range(len(self.specs))]
        return {f"{layer}.{tensor}": ClassRows(1, 0) for layer in layers for tensor in ("weight", "bias")}
