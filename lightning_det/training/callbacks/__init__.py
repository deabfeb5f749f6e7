"""What a run does beside training. Each callback works alone, with a DetectionModule."""

from lightning_det.training.callbacks.checkpoints import RunCheckpoints
from lightning_det.training.callbacks.divergence import DivergenceGuard
from lightning_det.training.callbacks.history import History
from lightning_det.training.callbacks.picture import FirstBatchPicture
from lightning_det.training.callbacks.progress import RunProgress
from lightning_det.training.callbacks.spot_checks import SpotChecks
from lightning_det.training.callbacks.stopping import GracefulStop
from lightning_det.training.callbacks.waiting import WaitingNotice

__all__ = [
    "DivergenceGuard",
    "FirstBatchPicture",
    "GracefulStop",
    "History",
    "RunCheckpoints",
    "RunProgress",
    "SpotChecks",
    "WaitingNotice",
]
