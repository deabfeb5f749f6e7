"""Parameter groups and the optimiser."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from lightning_det.errors import require_choice, require_range
from lightning_det.models import Detector
from lightning_det.training.muon import Muon


def check_optimizer(settings: Mapping[str, Any]) -> None:
    require_choice("optimizer.name", settings["name"], ("sgd", "adamw", "muon"))
    require_range("optimizer.momentum", settings["momentum"], 0, 0.9999)
    for key in ("lr", "weight_decay", "backbone_lr_factor"):
        require_range(f"optimizer.{key}", settings[key], 0)


def make_optimizer(
    detector: Detector, settings: Mapping[str, Any], decay_scale: float, fused: bool
) -> torch.optim.Optimizer:
    """Only matrices and kernels decay. Each group keeps its `peak_lr`, which the schedule scales."""
    members = defaultdict(list)
    for name, parameter in detector.named_parameters():
        if parameter.requires_grad:
            role = "kernel" if parameter.ndim > 1 else "bias" if name.endswith("bias") else "scale"
            members[role, name.startswith("backbone.")].append(parameter)
    groups = [
        {
            "params": parameters,
            "role": role,
            "peak_lr": settings["lr"] * (settings["backbone_lr_factor"] if in_backbone else 1),
            "weight_decay": settings["weight_decay"] * decay_scale * (role == "kernel"),
        }
        for (role, in_backbone), parameters in sorted(
            members.items(), key=lambda item: (item[0][0] != "kernel", item[0])
        )
    ]
    lr, momentum = settings["lr"], settings["momentum"]
    if settings["name"] == "sgd":
        return torch.optim.SGD(groups, lr, momentum, nesterov=momentum > 0, fused=fused)
    if settings["name"] == "adamw":
        return torch.optim.AdamW(groups, lr, (momentum, 0.999), fused=fused)
    return Muon(groups, lr, momentum)
