"""Anchor-based heads: for each anchor a box, an objectness and class scores."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lightning_det.errors import UserError
from lightning_det.models.blocks.conv import Conv, scaled_width
from lightning_det.models.heads.grid import ClassRows, as_rows, cell_geometry, grids_of
from lightning_det.structures import DensePrediction, FeatureSpec


class CoupledOutput(nn.Module):
    """YOLOv5's single 1x1. `prior` is the starting bias, [anchors, 5 + classes]."""

    def __init__(self, channels: int, prior: Tensor) -> None:
        super().__init__()
        self.conv = _with_prior(channels, prior)
        self.class_tensors = dict.fromkeys(["conv.weight", "conv.bias"], ClassRows(len(prior), 5))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class ImplicitOutput(CoupledOutput):
    """YOLOv7's 1x1, between a learned shift and a learned scale."""

    def __init__(self, channels: int, prior: Tensor) -> None:
        super().__init__(channels, prior)
        self.shift = nn.Parameter(torch.randn(channels) * 0.02)
        self.scale = nn.Parameter(1 + torch.randn(prior.numel()) * 0.02)
        self.class_tensors["scale"] = ClassRows(len(prior), 5)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x + self.shift.view(-1, 1, 1)) * self.scale.view(-1, 1, 1)


class DecoupledOutput(nn.Module):
    """A class branch, and a regression branch that ends in box and objectness."""

    def __init__(self, channels: int, prior: Tensor, hidden: int = 256, width: float = 1.0, convs: int = 1) -> None:
        super().__init__()
        hidden = scaled_width(hidden, width)
        self.anchors = len(prior)
        self.stem = Conv(channels, hidden)
        self.regression, self.classes = (
            nn.Sequential(*(Conv(hidden, hidden, 3) for _ in range(convs)), _with_prior(hidden, part))
            for part in (prior[:, :5], prior[:, 5:])
        )
        last_layer = [f"classes.{convs}.weight", f"classes.{convs}.bias"]
        self.class_tensors = dict.fromkeys(last_layer, ClassRows(len(prior), 0))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        parts = [
            branch(x).permute(0, 2, 3, 1).unflatten(3, (self.anchors, -1)) for branch in (self.regression, self.classes)
        ]
        return torch.cat(parts, 4).flatten(3).permute(0, 3, 1, 2)


def _with_prior(channels: int, prior: Tensor) -> nn.Conv2d:
    conv = nn.Conv2d(channels, prior.numel(), 1)
    conv.get_parameter("bias").data += prior.flatten()
    return conv


class AnchorHead(nn.Module):
    """`anchors` holds, for each level, (width, height) pairs in input pixels."""

    anchors: Tensor

    def __init__(
        self,
        specs: Sequence[FeatureSpec],
        num_classes: int,
        anchors: Sequence[Sequence[Sequence[float]]],
        output: Callable[..., nn.Module] = CoupledOutput,
    ) -> None:
        super().__init__()
        if len(anchors) != len(specs) or len({len(level) for level in anchors}) != 1:
            raise UserError(f"The head needs the same number of anchors for each of its {len(specs)} levels.")
        self.specs, self.num_classes = list(specs), num_classes
        self.register_buffer("anchors", torch.tensor(anchors, dtype=torch.float32), persistent=False)
        self.outputs = nn.ModuleList(output(spec.channels, self._prior(spec.stride)) for spec in specs)

    def _prior(self, stride: int) -> Tensor:
        """About eight objects in a 640 px image, spread evenly over the classes."""
        prior = torch.zeros(self.anchors.shape[1], 5 + self.num_classes)
        prior[:, 4] = math.log(8 / (640 / stride) ** 2)
        prior[:, 5:] = math.log(0.6 / (self.num_classes - 0.99999))
        return prior

    def class_tensors(self) -> dict[str, ClassRows]:
        """The tensors that have a row for each class. Empty for an output of the user's that doesn't say."""
        return {
            f"outputs.{level}.{name}": rows
            for level, output in enumerate(self.outputs)
            for name, rows in getattr(output, "class_tensors", {}).items()
        }

    def forward(self, features: list[Tensor]) -> DensePrediction:
        grids = grids_of(features, self.specs, self.anchors.shape[1])
        rows = as_rows([output(x) for output, x in zip(self.outputs, features, strict=True)], 5 + self.num_classes)
        box_logits, objectness, class_logits = rows.split([4, 1, self.num_classes], 2)
        centres, strides = cell_geometry(grids, rows.device)
        sizes = torch.cat([self.anchors[i].repeat(grid.height * grid.width, 1) for i, grid in enumerate(grids)])
        shift, growth = box_logits.contiguous().sigmoid().chunk(2, 2)
        centre, half = torch.addcmul(centres - strides, shift, 2 * strides), growth.square() * (2 * sizes)
        boxes = torch.cat([centre - half, centre + half], 2)
        return DensePrediction(boxes, class_logits, grids, objectness.squeeze(2), self.anchors)
