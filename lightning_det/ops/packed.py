"""bf16 inference on x86, with weights that are laid out for oneDNN once and not at every call.

These are the operators that `torch.compile` emits for frozen convolutions. In fp32 they gain nothing.
"""

from functools import cache

import torch
from torch import Tensor, nn

from lightning_det.machine import machine_of


@cache
def _has_private_operators() -> bool:
    """A release of torch may drop or change them, and not every build has them."""
    conv = nn.Conv2d(1, 1, 1, device="meta").to_empty(device="cpu").requires_grad_(False)
    example = torch.zeros(1, 1, 1, 1)
    try:
        PackedConvolution(conv, example)(example, silu=True)
    except AttributeError, TypeError, RuntimeError:
        return False
    return True


def is_faster(conv: nn.Conv2d, x: Tensor) -> bool:
    machine = machine_of(x.device)
    return (
        machine.cpu_kernels
        and machine.inference_precision == "bf16"
        and x.ndim == 4
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") == torch.bfloat16
        and conv.padding_mode == "zeros"
        and not isinstance(conv.padding, str)
        and _has_private_operators()
    )


class PackedConvolution:
    """The layout suits inputs shaped like `example`. Others give the right result, perhaps with no gain."""

    def __init__(self, conv: nn.Conv2d, example: Tensor) -> None:
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(
            conv.weight.bfloat16(), *self.geometry, example.shape
        )
        self.bias = None if conv.bias is None else conv.bias.bfloat16()

    def __call__(self, x: Tensor, silu: bool) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(
            x.bfloat16(), self.weight, self.bias, *self.geometry, "swish" if silu else "none", [], ""
        )
