"""Tiny-object detection in drone imagery."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_det.evaluating import evaluate
    from lightning_det.inference.predictor import Predictor
    from lightning_det.training.run import train

__version__ = "0.1.0"
__all__ = ["Predictor", "evaluate", "train"]
_HOMES = {"Predictor": "inference.predictor", "evaluate": "evaluating", "train": "training.run"}


def __getattr__(name: str) -> Any:
    # Imported on use, so that `--help` does not wait for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
