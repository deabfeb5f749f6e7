"""Tiny-object detection in drone imagery."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_det.inference.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["Predictor"]


def __getattr__(name: str) -> Any:
    # Imported on use, so that `--help` does not wait for torch.
    if name == "Predictor":
        from lightning_det.inference.predictor import Predictor

        return Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
