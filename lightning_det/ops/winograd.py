"""3x3 convolution (stride 1, padding 1) with a quarter of the multiplications: Winograd's F(4x4, 3x3), for CPUs.

Each 4x4 tile of outputs is 36 products in a transformed space, so the convolution is 36 matrix products.
The transforms, with their padding and tiling, are sparse matrices on the rows of a channels-last map,
which `embedding_bag` applies at the speed of memory.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.machine import machine_of

TILE, SPAN = 4, 6
# Interpolation points, besides infinity. With these, rounding errors are about twice a direct convolution's.
POINTS = (0, 0.625, -0.625, 1.5, -1.5)
# With less, the transforms cost more than they save. With more pixels, their matrices would hold too much memory.
MIN_CHANNELS, PIXELS = 24, range(200, 2**18 + 1)


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


INPUT_TRANSFORM = np.linalg.inv(_powers(SPAN)).T.round(12)
OUTPUT_TRANSFORM = _powers(TILE)
KERNEL_TRANSFORM = np.kron(_powers(3), _powers(3)).astype(np.float32)


class _SparseRows:
    """A sparse matrix that multiplies [rows, channels]."""

    def __init__(self, matrix: Any) -> None:
        matrix = matrix.tocsr()
        self.indices, self.starts = (torch.from_numpy(x.astype(np.int32)) for x in (matrix.indices, matrix.indptr))
        self.weights = torch.from_numpy(matrix.data.astype(np.float32))

    def __call__(self, rows: Tensor) -> Tensor:
        return F.embedding_bag(
            self.indices, rows, self.starts, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )


def _along_axis(transform: np.ndarray, outer: int, length: int, inner: int) -> Any:
    """From [outer, length, inner] to [SPAN, outer, tiles, inner]. Taps outside the map are left out: zero padding."""
    from scipy import sparse

    tiles, padding = -(-length // TILE), (transform.shape[1] - TILE) // 2
    point, tap = transform.nonzero()
    before, tile, after = (
        np.arange(outer)[:, None, None, None],
        np.arange(tiles)[:, None, None],
        np.arange(inner)[:, None],
    )
    place = tile * TILE + tap - padding
    values, rows, columns, inside = np.broadcast_arrays(
        transform[point, tap],
        ((point * outer + before) * tiles + tile) * inner + after,
        (before * length + place) * inner + after,
        (place >= 0) & (place < length),
    )
    shape = SPAN * outer * tiles * inner, outer * length * inner
    return sparse.coo_array((values[inside], (rows[inside], columns[inside])), shape)


@lru_cache(maxsize=64)
def _passes(of_input: bool, backwards: bool, images: int, height: int, width: int) -> list[_SparseRows]:
    """Down the columns and then along the rows, from pixels to tiles; or the transpose of that."""
    transform = INPUT_TRANSFORM if of_input else OUTPUT_TRANSFORM
    passes = [
        _along_axis(transform, images, height, width),
        _along_axis(transform, SPAN * images * -(-height // TILE), width, 1),
    ]
    return [_SparseRows(matrix.T) for matrix in reversed(passes)] if backwards else list(map(_SparseRows, passes))


def _to_tiles(x: Tensor, of_input: bool) -> Tensor:
    """[B, C, H, W] to [36, tiles, C]."""
    images, channels, height, width = x.shape
    first, second = _passes(of_input, False, images, height, width)
    return second(first(x.permute(0, 2, 3, 1).contiguous().view(-1, channels))).view(SPAN**2, -1, channels)


def _to_pixels(tiles: Tensor, of_input: bool, shape: torch.Size) -> Tensor:
    images, _, height, width = shape
    first, second = _passes(of_input, True, images, height, width)
    return second(first(tiles.flatten(0, 1))).view(images, height, width, -1).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        tiles = _to_tiles(x, True)
        ctx.save_for_backward(kernel, tiles if ctx.needs_input_grad[1] else None)
        # Detached, because autograd would refuse in-place changes to a view.
        output = _to_pixels(tiles @ kernel, False, x.shape).detach()
        return output if bias is None else output.add_(bias[:, None, None])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (kernel, inputs), tiles = ctx.saved_tensors, _to_tiles(grad, False)
        of_x, of_kernel, of_bias = ctx.needs_input_grad
        return (
            _to_pixels(tiles @ kernel.mT, True, grad.shape) if of_x else None,
            inputs.mT @ tiles if of_kernel else None,
            grad.sum((0, 2, 3)) if of_bias else None,
        )


def transform_kernel(weight: Tensor) -> Tensor:
    """[out, in, 3, 3] to [36, in, out]."""
    taps = weight.permute(3, 2, 1, 0).reshape(9, -1)
    return (torch.from_numpy(KERNEL_TRANSFORM) @ taps).view(SPAN**2, weight.shape[1], weight.shape[0])


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """`kernel` comes from `transform_kernel`. The result is channels-last."""
    return _Convolve.apply(x, kernel, bias)


@cache
def _suits_this_cpu() -> bool:
    """`embedding_bag` is slow without AVX2, and with AVX-512 the direct convolution wins."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def is_faster(conv: nn.Conv2d, x: Tensor) -> bool:
    """Only for eager fp32: 16-bit types would round too much, and tracers want a plain convolution."""
    return (
        (conv.kernel_size, conv.stride, conv.padding, conv.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        and (conv.groups, conv.padding_mode) == (1, "zeros")
        and not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and type(x) is Tensor
        and machine_of(x.device).cpu_kernels
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS
        and x.numel() // x.shape[1] in PIXELS
        and _suits_this_cpu()
    )
