"""Where the maps and the output pixels of a group of deformable convolutions lie in their flat tables."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_det.machine import to_device

TAPS = 9
# Two rows of zeros on each side make every clamped sample, and its gradient, right without a validity mask.
BORDER = 2


class Route(NamedTuple):
    """One convolution of the group: which map it reads, with which kernel and stride."""

    map: int
    kernel: int
    stride: int


class Chunk(NamedTuple):
    """Output pixels that share a kernel, and the rows of the images that they belong to."""

    pixels: slice
    rows: slice
    kernel: int


@dataclass(frozen=True)
class Plan:
    """Rows run over the maps, their images and their padded pixels. Pixels run over the routes and their images."""

    map_rows: list[slice]
    chunks: list[Chunk]
    taps: Tensor  # [2, 1, 9]: y and x of each tap, from the kernel's centre
    centres: Tensor  # [2, pixels, 1]: y and x of the kernel's centre in its map
    lowest: Tensor  # a scalar: the least y and x of a sample
    highest: Tensor  # [2, pixels, 1]: the greatest
    pitches: Tensor  # [pixels, 1]: rows from one line of the map to the next
    corners: Tensor  # [pixels, 1, 4]: the four rows around a sample at y = x = 0


def output_size(height: int, width: int, stride: int) -> tuple[int, int]:
    return (height - 1) // stride + 1, (width - 1) // stride + 1


def _chunks(images: list[Chunk], most_pixels: int) -> list[Chunk]:
    """Small images are joined and large ones cut, so that no chunk reaches beyond its own images' rows."""
    chunks: list[Chunk] = []
    for image in images:
        last = chunks[-1] if chunks else None
        follows_last = last is not None and (last.kernel, last.rows.stop) == (image.kernel, image.rows.start)
        if last and follows_last and image.pixels.stop - last.pixels.start <= most_pixels:
            pixels = slice(last.pixels.start, image.pixels.stop)
            chunks[-1] = Chunk(pixels, slice(last.rows.start, image.rows.stop), image.kernel)
            continue
        for start in range(image.pixels.start, image.pixels.stop, most_pixels):
            chunks.append(image._replace(pixels=slice(start, min(start + most_pixels, image.pixels.stop))))
    return chunks


@lru_cache(maxsize=8)
def make_plan(
    batch: int, sizes: tuple[tuple[int, int], ...], routes: tuple[Route, ...], most_pixels: int, device: torch.device
) -> Plan:
    """For maps of these heights and widths. It depends on shapes alone, so a training makes it once."""
    image_rows = [(height + 2 * BORDER) * (width + 2 * BORDER) for height, width in sizes]
    map_starts = np.cumsum([0, *(batch * rows for rows in image_rows)]).tolist()
    images: list[Chunk] = []
    centres, facts = [], []
    for route in routes:
        height, width = sizes[route.map]
        pitch = width + 2 * BORDER
        grid = np.indices(output_size(height, width, route.stride), np.float32).reshape(2, -1) * route.stride
        for image in range(batch):
            first_pixel = images[-1].pixels.stop if images else 0
            first_row = map_starts[route.map] + image * image_rows[route.map]
            pixels = slice(first_pixel, first_pixel + grid.shape[1])
            images.append(Chunk(pixels, slice(first_row, first_row + image_rows[route.map]), route.kernel))
            origin = first_row + BORDER * pitch + BORDER
            centres.append(grid)
            facts.append([height, width, pitch, origin, origin + 1, origin + pitch, origin + pitch + 1])
    table = np.repeat(np.array(facts, np.int32), [grid.shape[1] for grid in centres], 0)

    def on_device(array: np.ndarray, dtype: type) -> Tensor:
        return to_device(torch.from_numpy(np.array(array, dtype, order="C")), device)

    return Plan(
        map_rows=[slice(map_starts[index], map_starts[index + 1]) for index in range(len(sizes))],
        chunks=_chunks(images, most_pixels),
        taps=on_device(np.indices((3, 3)).reshape(2, 1, TAPS) - 1, np.float32),
        centres=on_device(np.concatenate(centres, 1)[..., None], np.float32),
        lowest=on_device(np.array(-BORDER), np.float32),
        highest=on_device(table[:, :2].T[..., None], np.float32),
        pitches=on_device(table[:, 2:3], np.int32),
        corners=on_device(table[:, None, 3:], np.int32),
    )
