"""Squeeze and excitation that sees as much of a frame as it saw of the training crops."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LocalExcitation(nn.Module):
    """Stands in for the block of timm's MobileNets and EfficientNets, with its tensors.

    A frame's mean is unlike any crop's. So at inference each square of `cell` pixels has a gate of its own, from the
    mean of the `span` x `span` squares around it.
    """

    def __init__(self, block: Any, cell: int, span: int) -> None:
        super().__init__()
        self.conv_reduce, self.act1 = block.conv_reduce, block.act1
        self.conv_expand, self.gate = block.conv_expand, block.gate
        self.cell, self.span = cell, span

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            # Unlike `mean`, pooling gives a channels-last gradient.
            return x * self._gates(self.conv_reduce(F.avg_pool2d(x, x.shape[2:])))
        # The reduction is linear, so it may come before the mean, which then has fewer channels.
        reduced = self.conv_reduce(F.avg_pool2d(x, self.cell, ceil_mode=True) if self.cell > 1 else x)
        for kernel, padding in (((self.span, 1), (self.span // 2, 0)), ((1, self.span), (0, self.span // 2))):
            reduced = F.avg_pool2d(reduced, kernel, 1, padding, count_include_pad=False)
        gates = self._gates(reduced)
        if self.cell > 1:
            gates = F.interpolate(gates, scale_factor=float(self.cell))[:, :, : x.shape[2], : x.shape[3]]
        return x * gates

    def _gates(self, reduced: Tensor) -> Tensor:
        return self.gate(self.conv_expand(self.act1(reduced)))


def localise_excitation(body: nn.Module, window: int, square: int) -> None:
    """Replace those blocks in place. The window and the squares' side are in input pixels."""
    from timm.models.efficientnet import SqueezeExcite

    blocks: dict[nn.Module, str] = {block: name for name, block in body.named_modules() if type(block) is SqueezeExcite}
    cells: dict[nn.Module, int] = {}

    def note(block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        cells[block] = inputs[0].shape[2] // 2

    hooks = [block.register_forward_pre_hook(note) for block in blocks]
    with torch.no_grad():
        body.eval()(torch.zeros(1, 3, 2 * square, 2 * square))
    for hook in hooks:
        hook.remove()
    span = max(1, window // square - 1) | 1
    for block, cell in cells.items():
        body.set_submodule(blocks[block], LocalExcitation(block, cell, span))
