"""Muon: momentum made orthogonal for kernels, and Adam for everything else.

timm's version iterates in bf16, one matrix at a time, which a CPU without bf16 has to emulate. This one batches
matrices and takes the precision from the hardware.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from lightning_det.machine import machine_of

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAM_BETAS = (0.9, 0.95)


def _as_wide_matrix(kernel: Tensor) -> Tensor:
    """A view with a row for each output, or its transpose if that is wider. The columns' order is that of memory."""
    matrix = kernel.permute(0, *sorted(range(1, kernel.ndim), key=kernel.stride, reverse=True)).view(len(kernel), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _batch_of(parameter: Tensor) -> Any:
    """Parameters with equal results are updated together. None is for those that are no matrix."""
    if parameter.ndim < 2 or min(parameter.shape[:2]) == 1:
        return None
    sides = sorted([len(parameter), parameter.numel() // len(parameter)])
    # Zeros around a matrix leave its result as it is, and cost an accelerator less than further launches.
    return sides[0].bit_length() if machine_of(parameter.device).asynchronous else tuple(sides)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of each of [B, rows, columns] near 1. It is fastest with no more rows than columns."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if machine_of(x.device).training_precision == "bf16":
        x = x.bfloat16()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Orthogonal updates are scaled to Adam's size, so that one learning rate serves both kinds of parameter."""

    def __init__(self, groups: Any, lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": 0.0})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                batches = defaultdict(list)
                for parameter in (item for item in group["params"] if item.grad is not None):
                    batches[_batch_of(parameter)].append(parameter)
                for batch, parameters in batches.items():
                    torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
                    (self._adam if batch is None else self._orthogonal)(parameters, group)
        return loss

    def _buffers(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def _orthogonal(self, parameters: list[Any], group: dict[str, Any]) -> None:
        grads, velocities = [parameter.grad for parameter in parameters], self._buffers(parameters, "velocity")
        torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
        # In the parameters' own layout, so that the matrices below have their columns in one order.
        updates = [torch.empty_like(parameter) for parameter in parameters]
        torch._foreach_copy_(updates, grads)
        torch._foreach_lerp_(updates, velocities, group["momentum"])
        matrices = [_as_wide_matrix(update) for update in updates]
        rows, columns = zip(*(matrix.shape for matrix in matrices), strict=True)
        padded = updates[0].new_zeros(len(matrices), max(rows), max(columns))
        corners = [whole[: matrix.shape[0], : matrix.shape[1]] for whole, matrix in zip(padded, matrices, strict=True)]
        torch._foreach_copy_(corners, matrices)
        padded.copy_(orthogonalise(padded))
        torch._foreach_copy_(matrices, corners)
        torch._foreach_mul_(updates, [0.2 * width**0.5 for width in columns])
        torch._foreach_add_(parameters, updates, alpha=-group["lr"])

    def _adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        grads = [parameter.grad for parameter in parameters]
        means, squares = self._buffers(parameters, "mean"), self._buffers(parameters, "square")
        group["updates"] = count = group.get("updates", 0) + 1
        torch._foreach_lerp_(means, grads, 1 - ADAM_BETAS[0])
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 1 - ADAM_BETAS[1])
        spreads = torch._foreach_sqrt(torch._foreach_div(squares, 1 - ADAM_BETAS[1] ** count))
        torch._foreach_add_(spreads, 1e-8)
        torch._foreach_addcdiv_(parameters, means, spreads, -group["lr"] / (1 - ADAM_BETAS[0] ** count))
