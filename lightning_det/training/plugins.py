"""Where Lightning's own plugins would lose something: checkpoint files, mixed precision and shared BatchNorm."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import MixedPrecision, Precision, TorchCheckpointIO, TorchSyncBatchNorm
from torch import nn

from lightning_det import checkpoint
from lightning_det.training.migration import migrated

LIGHTNING_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
SHORT_PRECISIONS = {long: short for short, long in LIGHTNING_PRECISIONS.items()}


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes a whole file or none, and reads only plain values and tensors, in any format version."""

    def save_checkpoint(self, content: dict[str, Any], path: Any, storage_options: Any = None) -> None:  # type: ignore[override]
        checkpoint.save_content(content, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return migrated(checkpoint.load_content(Path(path)))


class Autocast(MixedPrecision):
    """Takes bf16 or fp16 and a device type. Under fp16 it scales the gradients, on any device."""

    def __init__(self, precision: str, device_type: str) -> None:
        scaler = torch.amp.GradScaler(device_type) if precision == "fp16" else None
        super().__init__(LIGHTNING_PRECISIONS[precision], device_type, scaler)  # type: ignore[arg-type]

    def clip_gradients(self, *arguments: Any, **options: Any) -> None:
        # Lightning refuses to clip for a fused optimiser, which would unscale too late. Under bf16 there is no scale.
        clipper = Precision if self.scaler is None else MixedPrecision
        clipper.clip_gradients(self, *arguments, **options)


class SharedBatchNorm(TorchSyncBatchNorm):
    """Synchronises BatchNorm across ranks. Torch's converter would drop the activations inside timm's layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """Outside training the converted layers are ordinary ones, and Lightning's way back drops the activations."""
        return model
