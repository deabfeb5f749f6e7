"""Every loss and assigner that a config can name, and what it takes to write one."""

from lightning_det.losses.anchor_assigners import OptimalTransportAssigner, ShapeAssigner
from lightning_det.losses.anchor_loss import AnchorLoss
from lightning_det.losses.box_losses import WiseIoU, eiou_loss, iou_loss, nwd_loss, siou_loss
from lightning_det.losses.distribution_loss import DistributionLoss
from lightning_det.losses.matches import Matches, take_rows
from lightning_det.losses.task_aligned import TaskAlignedAssigner

__all__ = [
    "AnchorLoss",
    "DistributionLoss",
    "Matches",
    "OptimalTransportAssigner",
    "ShapeAssigner",
    "TaskAlignedAssigner",
    "WiseIoU",
    "eiou_loss",
    "iou_loss",
    "nwd_loss",
    "siou_loss",
    "take_rows",
]
