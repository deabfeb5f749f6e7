"""Parameters and arithmetic of a model."""

from dataclasses import replace
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from lightning_det.machine import choices_of, machine_of
from lightning_det.models.detector import Detector
from lightning_det.models.passes import BoxesAndScores


def _deformable_flops(maps: Any, steering: Any, kernels: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    return 2 * out_shape.numel() * kernels[0][1:].numel()


def _count_flops(detector: Detector, image_size: int, device: str) -> tuple[int, int]:
    """All of them, and those of the deformable convolutions."""
    operator = torch.ops.lightning_det.deform_conv
    model = BoxesAndScores(detector.fused()).to(device)
    model.detector.window = None
    counter = FlopCounterMode(display=False, custom_mapping={operator: _deformable_flops})
    # The CPU's faster routes would hide convolutions from the counter.
    with choices_of(replace(machine_of(device), cpu_kernels=False), device), counter:
        model(torch.zeros(1, 3, image_size, image_size, device=device))
    return counter.get_total_flops(), counter.get_flop_counts()["Global"].get(operator, 0)


def measure_cost(detector: Detector, image_size: int) -> dict[str, Any]:
    """Parameters count whether frozen or not. GFLOPs are 2 x multiply-adds of the fused model on one square image.

    The usual counters skip custom operators, and so do the papers' figures: hence the second count. Neither has
    the overlap of `model.window`, so that a network has one cost however it was trained.
    """
    try:
        total, deformable = _count_flops(detector, image_size, "meta")
    except RuntimeError, TypeError:
        # Shapes alone cost nothing, but a user's block may need values, or make a tensor of its own on the CPU.
        total, deformable = _count_flops(detector, image_size, "cpu")
    never_run = getattr(detector.backbone, "unused_parameters", 0)
    return {
        "parameters": sum(parameter.numel() for parameter in detector.parameters()) - never_run,
        "trained_parameters": sum(parameter.numel() for parameter in detector.parameters() if parameter.requires_grad),
        "gflops": total / 1e9,
        "gflops_without_deformable": (total - deformable) / 1e9,
        "image_size": image_size,
    }
