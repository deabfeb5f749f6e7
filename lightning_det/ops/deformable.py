"""Modulated deformable 3x3 convolution (padding 1) in PyTorch operators, for every device.

The input is laid out as one row of channels a pixel. A sample is then a weighted bag of four rows,
and the convolution a matrix product over nine samples. Sampled columns are nine times the input's
size, so they exist one chunk at a time and the backward pass samples them again. A whole pyramid's
convolutions are one call, as an accelerator would otherwise wait for their many small launches.
Arguments follow `torchvision.ops.deform_conv2d`: offsets are (dy, dx) for each tap.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_det.machine import machine_of
from lightning_det.ops.sampling_plan import BORDER, TAPS, Chunk, Route, make_plan

CORNERS = 4


def _inside_border(rows: Tensor, like: Tensor) -> Tensor:
    """One map's padded rows, as a view of the map's own shape."""
    batch, channels, height, width = like.shape
    padded = rows.view(batch, height + 2 * BORDER, width + 2 * BORDER, channels)
    return padded[:, BORDER:-BORDER, BORDER:-BORDER].permute(0, 3, 1, 2)


class _Samples:
    """For each sample: the rows of its four corners, its place between them, and their modulated weights."""

    def __init__(self, maps: list[Tensor], steering: Tensor, routes: list[int]) -> None:
        batch, channels = maps[0].shape[:2]
        most_pixels = max(1, machine_of(steering.device).deformable_chunk // (TAPS * channels))
        sizes = tuple((x.shape[2], x.shape[3]) for x in maps)
        triples = tuple(Route(*routes[start : start + 3]) for start in range(0, len(routes), 3))
        self.plan = plan = make_plan(batch, sizes, triples, most_pixels, steering.device)
        self.rows = maps[0].new_zeros(plan.map_rows[-1].stop, channels)
        for x, rows in zip(maps, plan.map_rows, strict=True):
            _inside_border(self.rows[rows], x).copy_(x)

        offset, mask = steering.split([2 * TAPS, TAPS], 1)
        self.mask = mask.float()
        positions = plan.centres + plan.taps
        positions += offset.view(-1, TAPS, 2).permute(2, 0, 1)
        # A diverged model's NaN must reach the loss, not the row index.
        cells = positions.clamp_(plan.lowest, plan.highest).nan_to_num().floor_()
        self.down, self.right = positions.sub_(cells)
        top, left = cells.int()
        self.indices = torch.addcmul(left, top, plan.pitches).unsqueeze(2) + plan.corners
        lower = self.mask * self.down
        upper = self.mask - lower
        upper_right, lower_right = upper * self.right, lower * self.right
        self.weights = torch.stack([upper.sub_(upper_right), upper_right, lower.sub_(lower_right), lower_right], 2)
        self.rounded_weights = self.weights.to(self.rows.dtype)
        most_corners = CORNERS * TAPS * max(chunk.pixels.stop - chunk.pixels.start for chunk in plan.chunks)
        self.first_corners = torch.arange(0, most_corners, CORNERS, device=steering.device, dtype=torch.int32)

    def columns(self, chunk: Chunk) -> Tensor:
        """[pixels, 9 x channels]"""
        indices, weights = self.indices[chunk.pixels], self.rounded_weights[chunk.pixels]
        starts = self.first_corners[: TAPS * len(indices)]
        sampled = F.embedding_bag(indices.view(-1), self.rows, starts, mode="sum", per_sample_weights=weights.view(-1))
        return sampled.view(len(indices), -1)

    def scatter(self, chunk: Chunk, grad_samples: Tensor, grad_rows: Tensor, row_numbers: Tensor) -> None:
        """Add the samples' gradients to their corners. Sorted by corner, this is a gather, with no atomics."""
        indices, order = self.indices[chunk.pixels].view(-1).sort(stable=True)
        touched = chunk.rows
        if not machine_of(indices.device).asynchronous:
            touched = slice(int(indices[0]), int(indices[-1]) + 1)
        starts = torch.searchsorted(indices, row_numbers[touched])
        weights = self.weights[chunk.pixels].view(-1).index_select(0, order)
        samples = order >> 2
        grad_rows[touched].add_(F.embedding_bag(samples, grad_samples, starts, mode="sum", per_sample_weights=weights))


class _CornerProducts:
    """Each sample's gradient times each of its four corner rows, [samples, 4]."""

    def __init__(self, rows: Tensor, first_corners: Tensor) -> None:
        self.rows, self.first_corners = rows, first_corners
        self.samples = torch.arange(CORNERS * len(first_corners), device=rows.device, dtype=torch.int32) >> 2

    def __call__(self, grad_samples: Tensor, indices: Tensor) -> Tensor:
        if _has_private_kernel(self.rows.device):
            return self.without_gathering(grad_samples, indices)
        corners = indices.view(-1, CORNERS).unbind(1)
        return torch.stack([(self.rows.index_select(0, corner) * grad_samples).sum(1) for corner in corners], 1)

    def without_gathering(self, grad_samples: Tensor, indices: Tensor) -> Tensor:
        first_corners, samples = self.first_corners[: len(grad_samples)], self.samples[: indices.numel()]
        products = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad_samples, self.rows, indices.view(-1), first_corners, samples, 0, -1
        )
        return products.view(-1, CORNERS)


@cache
def _has_private_kernel(device: torch.device) -> bool:
    """A release of torch may drop or change it, and not every device has it."""
    ones = torch.ones(1, 1, device=device)
    zeros = ones.new_zeros(CORNERS, dtype=torch.int32)
    try:
        _CornerProducts(ones, zeros[:1]).without_gathering(ones, zeros)
    except AttributeError, TypeError, RuntimeError:
        return False
    return True


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


def _new_output(maps: list[Tensor], steering: Tensor, kernels: list[Tensor], routes: list[int]) -> Tensor:
    return maps[0].new_empty(steering.shape[0], kernels[0].shape[0])


def convolve_rows(maps: list[Tensor], steering: Tensor, kernels: list[Tensor], routes: list[int]) -> Tensor:
    """`steering` and the result have a row for each output pixel. `routes` is each Route's three numbers."""
    samples = _Samples(maps, steering, routes)
    matrices = [_as_matrix(kernel).t() for kernel in kernels]
    output = _new_output(maps, steering, kernels, routes)
    for chunk in samples.plan.chunks:
        torch.mm(samples.columns(chunk), matrices[chunk.kernel], out=output[chunk.pixels])
    return output


def convolve_rows_backward(
    grad: Tensor, maps: list[Tensor], steering: Tensor, kernels: list[Tensor], routes: list[int]
) -> list[Tensor]:
    """The gradients of the steering, the maps and the kernels, in that order."""
    samples = _Samples(maps, steering, routes)
    chunks, rows = samples.plan.chunks, samples.rows.float()
    matrices = [_as_matrix(kernel) for kernel in kernels]
    grad_rows, grad_matrices = torch.zeros_like(rows), rows.new_zeros(len(kernels), *matrices[0].shape)
    row_numbers = torch.arange(len(rows), device=rows.device, dtype=torch.int32)
    corner_products = _CornerProducts(rows, samples.first_corners)
    products = []
    for chunk in chunks:
        grad_pixels = grad[chunk.pixels]
        grad_matrices[chunk.kernel].add_(grad_pixels.t() @ samples.columns(chunk))
        grad_samples = (grad_pixels @ matrices[chunk.kernel]).float().view(-1, rows.shape[1])
        products.append(corner_products(grad_samples, samples.indices[chunk.pixels]).t())
        samples.scatter(chunk, grad_samples, grad_rows, row_numbers)

    by_corner = torch.cat(products, 1).contiguous().view(2, 2, -1, TAPS)
    lefts, rights = by_corner.unbind(1)
    slopes = rights - lefts
    upper, lower = torch.addcmul(lefts, slopes, samples.right)
    grad_down, grad_right = lower - upper, slopes[0].lerp(slopes[1], samples.down)
    grad_offset = torch.stack([grad_down * samples.mask, grad_right * samples.mask], 2).flatten(1)
    grad_mask = torch.addcmul(upper, grad_down, samples.down)
    grad_steering = torch.cat([grad_offset, grad_mask], 1).to(steering.dtype)
    grad_maps = [
        torch.empty_like(x).copy_(_inside_border(grad_rows[own_rows], x))
        for x, own_rows in zip(maps, samples.plan.map_rows, strict=True)
    ]
    grad_kernels = [
        torch.empty_like(kernel).copy_(matrix.view(len(kernel), 3, 3, -1).permute(0, 3, 1, 2))
        for kernel, matrix in zip(kernels, grad_matrices, strict=True)
    ]
    return [grad_steering, *grad_maps, *grad_kernels]


def _new_gradients(
    grad: Tensor, maps: list[Tensor], steering: Tensor, kernels: list[Tensor], routes: list[int]
) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor in (steering, *maps, *kernels)]


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    maps, steering, kernels, ctx.routes = inputs
    ctx.map_count = len(maps)
    ctx.save_for_backward(steering, *maps, *kernels)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    steering, *rest = ctx.saved_tensors
    count = ctx.map_count
    grad_steering, *grad_rest = _backward(grad, rest[:count], steering, rest[count:], ctx.routes)
    return grad_rest[:count], grad_steering, grad_rest[count:], None


_forward = torch.library.custom_op("lightning_det::deform_conv", convolve_rows, mutates_args=())
_backward = torch.library.custom_op("lightning_det::deform_conv_backward", convolve_rows_backward, mutates_args=())
_forward.register_fake(_new_output)
_backward.register_fake(_new_gradients)
_forward.register_autograd(_gradients, setup_context=_save_inputs)


def deform_convs(
    maps: Sequence[Tensor], kernels: Sequence[Tensor], routes: Sequence[Route], steerings: Sequence[Tensor]
) -> list[Tensor]:
    """One output for each route, steered by 18 channels of offsets and then 9 of masks. The kernels have one shape.

    Under autocast the features and the product take its precision; coordinates stay in fp32.
    """
    device_type, dtype = maps[0].device.type, maps[0].dtype
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        dtype = torch.get_autocast_dtype(device_type)
    output = _forward(
        [x.to(dtype) for x in maps],
        torch.cat([x.permute(0, 2, 3, 1).flatten(0, 2) for x in steerings]),
        [kernel.to(dtype) for kernel in kernels],
        [number for route in routes for number in route],
    )
    shapes = [(x.shape[0], x.shape[2], x.shape[3]) for x in steerings]
    parts = output.split([batch * height * width for batch, height, width in shapes])
    return [part.view(*shape, -1).permute(0, 3, 1, 2) for part, shape in zip(parts, shapes, strict=True)]


def deform_conv(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    return deform_convs([x], [weight], [Route(0, 0, stride)], [torch.cat([offset, mask], 1)])[0]


def deform_conv_by_grid_sample(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """The same function in standard operators, for exports whose runtime has no deformable convolution."""
    height, width = offset.shape[2:]
    tap = torch.arange(TAPS, device=offset.device)
    offset = offset.float().permute(0, 2, 3, 1)
    ys = offset[..., 0::2] + (torch.arange(height, device=offset.device).view(-1, 1, 1) * stride + (tap // 3 - 1))
    xs = offset[..., 1::2] + (torch.arange(width, device=offset.device).view(-1, 1) * stride + (tap % 3 - 1))
    grid = torch.stack([(2 * xs + 1) / x.shape[3] - 1, (2 * ys + 1) / x.shape[2] - 1], -1)
    modulation = mask.permute(0, 2, 3, 1).flatten(2).unsqueeze(1)
    sampled = F.grid_sample(x, grid.flatten(2, 3), align_corners=False) * modulation
    return F.conv2d(sampled, weight.flatten(2).unsqueeze(2), stride=(1, TAPS))
