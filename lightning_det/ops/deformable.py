"""Modulated deformable 3x3 convolution (padding 1) in PyTorch operators, for every device.

The input is laid out as one row of channels a pixel. A sample is then a weighted bag of four rows,
and the convolution a matrix product over nine samples. Sampled columns are nine times the input's
size, so they exist one chunk at a time and the backward pass samples them again.
Arguments follow `torchvision.ops.deform_conv2d`: offsets are (dy, dx) for each tap.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 9
# Two rows of zeros on each side make every clamped sample, and its gradient, right without a validity mask.
BORDER = 2
# Column elements a chunk: within the last-level cache on a CPU, few launches on an accelerator.
CPU_CHUNK, ACCELERATOR_CHUNK = 2**21, 2**26


def _tap_positions(offset: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Input coordinates y and x of every sample, each [B, H, W, 9] in fp32."""
    height, width = offset.shape[2:]
    tap = torch.arange(TAPS, device=offset.device)
    ys = torch.arange(height, device=offset.device).view(-1, 1, 1) * stride + (tap // 3 - 1)
    xs = torch.arange(width, device=offset.device).view(-1, 1) * stride + (tap % 3 - 1)
    offset = offset.float().permute(0, 2, 3, 1)
    return offset[..., 0::2] + ys, offset[..., 1::2] + xs


class _Samples:
    """For each sample: the row of its top-left corner, its place in that cell, and its modulation."""

    def __init__(self, x: Tensor, offset: Tensor, mask: Tensor, stride: int) -> None:
        batch, channels, height, width = x.shape
        self.rows = F.pad(x.permute(0, 2, 3, 1), (0, 0, BORDER, BORDER, BORDER, BORDER)).reshape(-1, channels)
        pitch = width + 2 * BORDER
        self.corner_steps = (0, 1, pitch, pitch + 1)
        ys, xs = _tap_positions(offset, stride)
        # A diverged model's NaN must reach the loss, not the row index.
        top = ys.clamp_(-BORDER, height).nan_to_num().floor_()
        left = xs.clamp_(-BORDER, width).nan_to_num().floor_()
        image_start = torch.arange(batch, device=x.device, dtype=torch.int32) * (len(self.rows) // batch)
        origin = image_start.view(-1, 1, 1, 1) + BORDER * pitch + BORDER
        self.corner = (top.int() * pitch + left.int() + origin).reshape(-1)
        self.down, self.right = (ys - top).reshape(-1), (xs - left).reshape(-1)
        self.mask = mask.float().permute(0, 2, 3, 1).reshape(-1)

    def chunks(self) -> Iterator[tuple[slice, slice]]:
        """Slices of output pixels, each with the slice of its samples."""
        elements = CPU_CHUNK if self.rows.is_cpu else ACCELERATOR_CHUNK
        step = max(1, elements // (TAPS * self.rows.shape[1]))
        for start in range(0, len(self.corner) // TAPS, step):
            yield slice(start, start + step), slice(start * TAPS, (start + step) * TAPS)

    def bags(self, part: slice) -> tuple[Tensor, Tensor]:
        """Rows and modulated bilinear weights, each [samples, 4]."""
        corner, right = self.corner[part], self.right[part]
        lower = self.mask[part] * self.down[part]
        upper = self.mask[part] - lower
        upper_right, lower_right = upper * right, lower * right
        weights = torch.stack([upper - upper_right, upper_right, lower - lower_right, lower_right], 1)
        return torch.stack([corner + step for step in self.corner_steps], 1), weights

    def columns(self, indices: Tensor, weights: Tensor) -> Tensor:
        sampled = F.embedding_bag(indices, self.rows, mode="sum", per_sample_weights=weights.to(self.rows.dtype))
        return sampled.view(-1, TAPS * self.rows.shape[1])

    def scatter(self, part: slice, weights: Tensor, grad_samples: Tensor, grad_rows: Tensor) -> None:
        """Add the samples' gradients to their corners. Sorted by corner, this is a gather, with no atomics."""
        corner, order = self.corner[part].sort(stable=True)
        # Reading the range of touched rows is free on a CPU, and would stall an accelerator.
        first, last = (
            (int(corner[0]), int(corner[-1])) if corner.is_cpu else (0, len(grad_rows) - self.corner_steps[3] - 1)
        )
        starts = torch.searchsorted(corner, torch.arange(first, last + 1, device=corner.device, dtype=corner.dtype))
        for step, corner_weights in zip(
            self.corner_steps, weights.index_select(0, order).t().contiguous(), strict=True
        ):
            summed = F.embedding_bag(order, grad_samples, starts, mode="sum", per_sample_weights=corner_weights)
            grad_rows[first + step : last + step + 1] += summed


def _corner_products(grad_samples: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    """Each sample's gradient times each of its four corner rows, [samples, 4], without gathering the rows."""
    positions = torch.arange(indices.numel(), device=indices.device, dtype=indices.dtype)
    products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        grad_samples, rows, indices.view(-1), positions[::4].contiguous(), positions >> 2, 0, -1
    )
    return products.view(-1, 4)


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).reshape(len(weight), -1)


def _new_output(x: Tensor, offset: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], offset.shape[2], offset.shape[3], weight.shape[0]).permute(0, 3, 1, 2)


@torch.library.custom_op("lightning_det::deform_conv", mutates_args=())
def _forward(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int) -> Tensor:
    samples, matrix = _Samples(x, offset, mask, stride), _as_matrix(weight).t()
    output = _new_output(x, offset, weight)
    output_rows = output.permute(0, 2, 3, 1).view(-1, len(weight))
    for pixels, part in samples.chunks():
        torch.mm(samples.columns(*samples.bags(part)), matrix, out=output_rows[pixels])
    return output


@torch.library.custom_op("lightning_det::deform_conv_backward", mutates_args=())
def _backward(
    grad: Tensor, x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    samples, matrix = _Samples(x, offset, mask, stride), _as_matrix(weight)
    batch, channels, height, _ = x.shape
    grad = grad.permute(0, 2, 3, 1).reshape(-1, len(weight))
    rows = samples.rows.float()
    grad_rows, grad_matrix = torch.zeros_like(rows), torch.zeros_like(matrix, dtype=torch.float32)
    products = rows.new_empty(len(samples.corner), 4)
    for pixels, part in samples.chunks():
        indices, weights = samples.bags(part)
        grad_matrix += grad[pixels].t() @ samples.columns(indices, weights)
        grad_samples = (grad[pixels] @ matrix).float().view(-1, channels)
        products[part] = _corner_products(grad_samples, rows, indices)
        samples.scatter(part, weights, grad_samples, grad_rows)

    upper_left, upper_right, lower_left, lower_right = products.t().contiguous()
    upper, lower = upper_left.lerp(upper_right, samples.right), lower_left.lerp(lower_right, samples.right)
    grad_right = (upper_right - upper_left).lerp(lower_right - lower_left, samples.down)
    grad_offset = torch.stack([(lower - upper) * samples.mask, grad_right * samples.mask], 1)
    grad_x = grad_rows.view(batch, height + 2 * BORDER, -1, channels)[:, BORDER:-BORDER, BORDER:-BORDER]

    def shaped_like(values: Tensor, source: Tensor) -> Tensor:
        channels_last = values.reshape(len(source), *source.shape[2:], source.shape[1])
        return torch.empty_like(source).copy_(channels_last.permute(0, 3, 1, 2))

    return (
        shaped_like(grad_x, x),
        shaped_like(grad_offset, offset),
        shaped_like(upper.lerp(lower, samples.down), mask),
        shaped_like(grad_matrix, weight),
    )


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.stride = inputs[4]


_forward.register_fake(lambda x, offset, mask, weight, stride: _new_output(x, offset, weight))
_backward.register_fake(lambda grad, *inputs: tuple(torch.empty_like(tensor) for tensor in inputs[:4]))
_forward.register_autograd(
    lambda ctx, grad: (*_backward(grad, *ctx.saved_tensors, ctx.stride), None), setup_context=_save_inputs
)


def deform_conv(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """Under autocast the features and the product take its precision; coordinates stay in fp32."""
    device = x.device.type
    if not x.is_meta and torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    return _forward(x, offset, mask, weight.to(x.dtype), stride)


def deform_conv_by_grid_sample(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """The same function in standard operators, for exports whose runtime has no deformable convolution."""
    ys, xs = _tap_positions(offset, stride)
    grid = torch.stack([(2 * xs + 1) / x.shape[3] - 1, (2 * ys + 1) / x.shape[2] - 1], -1)
    sampled = F.grid_sample(x, grid.flatten(2, 3), align_corners=False) * mask.permute(0, 2, 3, 1).flatten(2).unsqueeze(
        1
    )
    return F.conv2d(sampled, weight.flatten(2).unsqueeze(2), stride=(1, TAPS))
