"""Every loss and assigner that a config can name."""

from lightning_det.losses.anchor_assigners import OptimalTransportAssigner, ShapeAssigner
from lightning_det.losses.anchor_loss import AnchorLoss
from lightning_det.losses.distribution_loss import DistributionLoss
from lightning_det.losses.task_aligned import TaskAlignedAssigner

__all__ = ["AnchorLoss", "DistributionLoss", "OptimalTransportAssigner", "ShapeAssigner", "TaskAlignedAssigner"]
