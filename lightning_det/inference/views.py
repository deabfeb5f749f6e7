"""The network's looks at one image: the whole frame or tiles, at some scales, mirrored or not."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_det.inference.settings import Settings, Tiling
from lightning_det.ops.boxes import clip_boxes
from lightning_det.ops.letterbox import margins, resize, round_up, scaled_size

Window = tuple[int, int, int, int]
# In a very large frame an object can be too large for the tiles and too small for the whole frame. Passes between
# the two show it at a size that the network knows, for a few percent more pixels.
LARGEST_SCALE_STEP = 3.0


class View(NamedTuple):
    """A window of the image scaled to `size`. The views of one pass cover the image once."""

    pass_index: int
    size: tuple[int, int]
    window: Window
    mirrored: bool
    is_whole_frame: bool = False  # at the model's own input size, or a multiple of it from `Settings.scales`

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


def _scales_between(finest: float, coarsest: float) -> list[float]:
    """Evenly spaced, and as few as keep each step within LARGEST_SCALE_STEP."""
    steps = math.ceil(math.log(finest / coarsest, LARGEST_SCALE_STEP) - 1e-9)
    return np.geomspace(finest, coarsest, max(1, steps) + 1)[1:-1].tolist()


def _tiled_scales(tiling: Tiling, whole_scale: float) -> list[float]:
    if not tiling.whole_frame:
        return list(tiling.scales)
    # A further scale that shows no more than the whole frame does is left out.
    first, *further = tiling.scales
    scales = [first, *(scale for scale in further if scale > whole_scale)]
    return scales + _scales_between(min(scales), whole_scale)


def _windows(size: tuple[int, int], tiling: Tiling | None, stride: int) -> tuple[Window, ...]:
    if tiling is None:
        return ((0, 0, *size),)
    columns, rows = (tile_spans(side, tiling.size, tiling.overlap, stride) for side in size)
    return tuple((x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns)


def plan_views(width: int, height: int, settings: Settings) -> list[View]:
    tiling, whole_scale = settings.tiling, settings.image_size / max(width, height)
    ways: list[tuple[float, Tiling | None, bool]] = []  # the scale, its tiles if any, and whether it is mirrored
    if tiling is None or tiling.whole_frame:
        ways.append((whole_scale, None, False))
    if tiling is not None:
        # Every other scale is mirrored, which costs nothing and makes its mistakes differ.
        ways += [(scale, tiling, index % 2 == 1) for index, scale in enumerate(_tiled_scales(tiling, whole_scale))]

    passes: dict[tuple[tuple[int, int], tuple[Window, ...], bool], bool] = {}
    flips = [False, True] if settings.flip else [False]
    for (scale, tiles, mirrored), factor, flipped in itertools.product(ways, settings.scales, flips):
        size = scaled_size(width, height, factor * scale)
        # Two ways that come to the same pixels are one pass.
        passes.setdefault((size, _windows(size, tiles, settings.stride), mirrored != flipped), tiles is None)
    return [
        View(index, size, window, mirrored, is_whole_frame)
        for index, ((size, windows, mirrored), is_whole_frame) in enumerate(passes.items())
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
        tile = self.scaled[view.size][y1:y2, x1:x2]
        return tile[:, ::-1] if view.mirrored else tile


def prepare(image: np.ndarray, settings: Settings) -> Prepared:
    height, width = image.shape[:2]
    views = plan_views(width, height, settings)
    return Prepared(width, height, views, {size: resize(image, *size) for size in {view.size for view in views}})
