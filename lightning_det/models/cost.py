"""Parameters and arithmetic of a model."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from lightning_det.models.detector import Detector


def _deformable_flops(x: Any, offset: Any, mask: Any, weight: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    return 2 * out_shape.numel() * weight[1] * weight[2] * weight[3]


def measure_cost(detector: Detector, image_size: int) -> dict[str, Any]:
    """GFLOPs are 2 x multiply-adds of the fused model on one square image.

    The usual counters skip custom operators, and so do the papers' figures: hence the second count.
    """
    operator = torch.ops.lightning_det.deform_conv
    model = detector.fused().to("meta")
    with FlopCounterMode(display=False, custom_mapping={operator: _deformable_flops}) as counter:
        model(torch.zeros(1, 3, image_size, image_size, device="meta"))
    total, deformable = counter.get_total_flops(), counter.get_flop_counts()["Global"].get(operator, 0)
    return {
        "parameters": sum(parameter.numel() for parameter in detector.parameters() if parameter.requires_grad),
        "gflops": total / 1e9,
        "gflops_without_deformable": (total - deformable) / 1e9,
        "image_size": image_size,
    }
