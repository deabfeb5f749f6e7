"""Muon: momentum made orthogonal for kernels, and Adam for everything else.

timm's version iterates in bf16, one matrix at a time, which a CPU without bf16 has to emulate. This one batches
matrices of a shape and takes the precision from the hardware.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from lightning_det.machine import machine_of

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAM_BETAS = (0.9, 0.95)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of each of [B, rows, columns] near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if machine_of(x.device).training_precision == "bf16":
        x = x.bfloat16()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Orthogonal updates are scaled to Adam's size, so that one learning rate serves both kinds of parameter."""

    def __init__(self, groups: Any, lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": 0.0})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                by_shape = defaultdict(list)
                for parameter in (item for item in group["params"] if item.grad is not None):
                    is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) > 1
                    by_shape[parameter.shape if is_matrix else None].append(parameter)
                for shape, parameters in by_shape.items():
                    torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                    (self._adam if shape is None else self._orthogonal)(parameters, group)
        return loss

    def _buffers(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def _orthogonal(self, parameters: list[Any], group: dict[str, Any]) -> None:
        grads, velocities = [parameter.grad for parameter in parameters], self._buffers(parameters, "velocity")
        torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
        nesterov = torch.stack(torch._foreach_lerp(grads, velocities, group["momentum"]))
        updates = orthogonalise(nesterov.flatten(2))
        step = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
        torch._foreach_add_(parameters, updates.reshape(nesterov.shape).unbind(), alpha=-step)

    def _adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        grads = [parameter.grad for parameter in parameters]
        means, squares = self._buffers(parameters, "mean"), self._buffers(parameters, "square")
        group["updates"] = count = group.get("updates", 0) + 1
        torch._foreach_lerp_(means, grads, 1 - ADAM_BETAS[0])
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 1 - ADAM_BETAS[1])
        spreads = torch._foreach_sqrt(torch._foreach_div(squares, 1 - ADAM_BETAS[1] ** count))
        torch._foreach_add_(spreads, 1e-8)
        torch._foreach_addcdiv_(parameters, means, spreads, -group["lr"] / (1 - ADAM_BETAS[0] ** count))
