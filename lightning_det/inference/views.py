"""The network's looks at one image: the whole frame or tiles, at some scales, mirrored or not."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_det.inference.settings import Settings
from lightning_det.ops.boxes import clip_boxes
from lightning_det.ops.letterbox import margins, resize, round_up, scaled_size


class View(NamedTuple):
    """A window of the image scaled to `size`. The views of one `sweep` cover the image once."""

    sweep: int
    size: tuple[int, int]
    window: tuple[int, int, int, int]
    mirrored: bool

    @property
    def extent(self) -> tuple[int, int]:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]

    def padded_extent(self, stride: int) -> tuple[int, int]:
        return round_up(self.extent[0], stride), round_up(self.extent[1], stride)

    def to_scaled_image(self, boxes: np.ndarray, stride: int) -> np.ndarray:
        """From the network's padded input."""
        boxes = clip_boxes(boxes - np.array(margins(*self.extent, stride) * 2, np.float32), *self.extent)
        if self.mirrored:
            boxes[:, [0, 2]] = self.extent[0] - boxes[:, [2, 0]]
        return boxes + np.array(self.window[:2] * 2, np.float32)


def tile_spans(length: int, size: int, overlap: int, stride: int) -> list[tuple[int, int]]:
    """The fewest tiles that cover the length, shrunk until they overlap no more than they must."""
    count = max(1, math.ceil((length - overlap) / (size - overlap)))
    tile = min(length, round_up(math.ceil((length + (count - 1) * overlap) / count), stride))
    return [(start, start + tile) for start in np.linspace(0, length - tile, count).round().astype(int).tolist()]


def plan_views(width: int, height: int, settings: Settings) -> list[View]:
    tiling, whole_scale = settings.tiling, settings.image_size / max(width, height)
    passes = [(whole_scale, False, False)] if tiling is None or tiling.whole_frame else []
    for index, scale in enumerate(tiling.scales if tiling else ()):
        # Every other scale is mirrored, which costs nothing and makes its mistakes differ. A further scale that
        # shows no more than the whole frame does is left out.
        if index == 0 or not (tiling and tiling.whole_frame) or scale > whole_scale:
            passes.append((scale, True, index % 2 == 1))

    sweeps = {}
    for (scale, tiled, mirrored), factor, flipped in itertools.product(passes, settings.scales, {False, settings.flip}):
        size = scaled_size(width, height, factor * scale)
        columns, rows = (
            tile_spans(side, tiling.size, tiling.overlap, settings.stride) if tiling and tiled else [(0, side)]
            for side in size
        )
        sweeps[size, mirrored != flipped, len(columns) * len(rows)] = [
            (x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns
        ]
    return [
        View(sweep, size, window, mirrored)
        for sweep, ((size, mirrored, _), windows) in enumerate(sweeps.items())
        for window in windows
    ]


@dataclass
class Prepared:
    """An image scaled for each of its views. Tiles are cut only when their batch is due."""

    width: int
    height: int
    views: list[View]
    scaled: dict[tuple[int, int], np.ndarray]

    def pixels(self, view: View) -> np.ndarray:
        x1, y1, x2, y2 = view.window
        return self.scaled[view.size][y1:y2, x1:x2][:, :: -1 if view.mirrored else 1]


def prepare(image: np.ndarray, settings: Settings) -> Prepared:
    height, width = image.shape[:2]
    views = plan_views(width, height, settings)
    return Prepared(width, height, views, {size: resize(image, *size) for size in {view.size for view in views}})
