"""Box losses: each takes predicted and true corners, [N, 4] in input pixels, and gives [N] losses."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from lightning_det.errors import UserError, require_choice
from lightning_det.ops.iou import EPS, IOU_KINDS, paired_iou

BoxLoss = Callable[[Tensor, Tensor], Tensor]


def _sizes(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def _centre_gaps(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :2] + first[:, 2:] - second[:, :2] - second[:, 2:]) / 2


def _hull_sizes(first: Tensor, second: Tensor) -> Tensor:
    return first[:, 2:].maximum(second[:, 2:]) - first[:, :2].minimum(second[:, :2])


def iou_loss(predicted: Tensor, target: Tensor, kind: str = "iou") -> Tensor:
    return 1 - paired_iou(predicted, target, kind)


def eiou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Zhang et al. 2022: DIoU, plus each side's error relative to that side of the enclosing box."""
    side_errors = (_sizes(predicted) - _sizes(target)).square() / (_hull_sizes(predicted, target).square() + EPS)
    return iou_loss(predicted, target, "diou") + side_errors.sum(1)


def siou_loss(predicted: Tensor, target: Tensor, theta: float = 4.0) -> Tensor:
    """Gevorgyan 2022: a distance cost that depends on the angle between the centres, and a shape cost."""
    gaps = _centre_gaps(predicted, target)
    # The paper's angle cost is sin(2 alpha), written here without the arcsine, whose gradient is unbounded.
    angle_cost = 2 * (gaps[:, 0] * gaps[:, 1]).abs() / (gaps.square().sum(1) + EPS)
    relative_gaps = (gaps / (_hull_sizes(predicted, target) + EPS)).square()
    distance_cost = (1 - torch.exp(-(2 - angle_cost[:, None]) * relative_gaps)).sum(1)
    ours, theirs = _sizes(predicted), _sizes(target)
    shape_cost = (1 - torch.exp(-(ours - theirs).abs() / (ours.maximum(theirs) + EPS))).pow(theta).sum(1)
    return iou_loss(predicted, target) + (distance_cost + shape_cost) / 2


def nwd_loss(predicted: Tensor, target: Tensor, constant: float = 12.8) -> Tensor:
    """Wang et al. 2021: the Wasserstein distance of the boxes as Gaussians. `constant` is AI-TOD's mean object size."""
    half_side_gaps = (_sizes(predicted) - _sizes(target)) / 2
    squared = _centre_gaps(predicted, target).square().sum(1) + half_side_gaps.square().sum(1)
    return 1 - torch.exp(-(squared + EPS).sqrt() / constant)


class WiseIoU(nn.Module):
    """WIoU v3, Tong et al. 2023: weighs a box by how its IoU loss compares with the running mean of that loss.

    Ordinary boxes weigh most, and both the easy ones and the outliers less. `momentum` is the mean's, for each batch.
    """

    mean_loss: Tensor

    def __init__(self, alpha: float = 1.9, delta: float = 3.0, momentum: float = 0.01) -> None:
        super().__init__()
        self.alpha, self.delta, self.momentum = alpha, delta, momentum
        self.register_buffer("mean_loss", torch.tensor(1.0))

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        plain = iou_loss(predicted, target)
        if self.training and len(plain):
            self.mean_loss.lerp_(plain.detach().mean(), self.momentum)
        diagonals = _hull_sizes(predicted, target).square().sum(1).detach()
        attention = torch.exp(_centre_gaps(predicted, target).square().sum(1) / (diagonals + EPS))
        outlier_degree = plain.detach() / self.mean_loss
        focus = outlier_degree / (self.delta * self.alpha ** (outlier_degree - self.delta))
        return focus * attention * plain


_FUNCTIONS: dict[str, BoxLoss] = {kind: partial(iou_loss, kind=kind) for kind in IOU_KINDS}
_FUNCTIONS |= {"eiou": eiou_loss, "siou": siou_loss, "nwd": nwd_loss}
BOX_LOSS_NAMES = (*_FUNCTIONS, "wiou")


class BoxTerm(nn.Module):
    """A box loss, given by name or as a function, in the form that the detection losses use."""

    def __init__(self, choice: str | BoxLoss) -> None:
        super().__init__()
        self.name = choice if isinstance(choice, str) else None
        if not isinstance(choice, str):
            self.function = choice
        elif choice == "wiou":
            self.function = WiseIoU()
        else:
            require_choice("loss.iou", choice, BOX_LOSS_NAMES)
            self.function = _FUNCTIONS[choice]
        # Another loss may keep statistics of its boxes, or be infinite for a pair that doesn't match.
        self.takes_unmatched_pairs = self.name in _FUNCTIONS

    def forward(self, predicted: Tensor, target: Tensor) -> Tensor:
        losses = self.function(predicted, target)
        if not isinstance(losses, Tensor) or losses.shape != predicted.shape[:1]:
            given = list(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
            raise UserError(f"loss.iou must give one loss for each of its {len(predicted)} boxes, not {given}.")
        return losses

    def overlaps(self, predicted: Tensor, target: Tensor, losses: Tensor) -> Tensor:
        """What objectness learns: as in YOLOv5, the loss's own kind of IoU, and CIoU if the loss is none."""
        overlaps = 1 - losses if self.name in IOU_KINDS else paired_iou(predicted.detach(), target, "ciou")
        return overlaps.detach().clamp(min=0)
