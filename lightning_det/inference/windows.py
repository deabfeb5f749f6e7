"""Finding the objects of a raster in overlapping windows, with one window in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_det.errors import UserError
from lightning_det.inference.merging import select
from lightning_det.inference.seams import join_tiles
from lightning_det.inference.settings import Settings, Tiling
from lightning_det.inference.views import View, tile_spans
from lightning_det.ops.boxes import box_intersections
from lightning_det.ops.nms import nms
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.rasters import Raster

# Three of the usual tiles. Each window is tiled in its turn, like any image.
WINDOW_SIZE, WINDOW_OVERLAP = 3712, 256
SMALLEST_SCALE, LARGEST_SCALE = 0.01, 8
# Is given the steps of a long job, and hands them on one by one.
Progress = Callable[[Sequence[Any]], Iterable[Any]]


def _working_size(raster: Raster, settings: Settings) -> tuple[int, int]:
    """The raster's size at the resolution that the predictor gets it in."""
    scales = np.ones(2)
    if settings.raster_tiling is None:
        scales *= min(1, max(WINDOW_SIZE, settings.image_size) / max(raster.width, raster.height))
    elif settings.ground_resolution is not None:
        metres = raster.middle_pixel().sizes[0]
        scales = metres / settings.ground_resolution
        if scales.min() < SMALLEST_SCALE or scales.max() > LARGEST_SCALE:
            raise UserError(
                f"{raster.path} has {metres.mean():.3g} m a pixel, so ground_resolution={settings.ground_resolution:g} "
                f"would scale it by {scales.mean():.3g}. The limits are {SMALLEST_SCALE} and {LARGEST_SCALE}; "
                "the unit is metres."
            )
    width, height = (scales * (raster.width, raster.height)).round().clip(min=1).astype(int).tolist()
    return width, height


def plan_windows(raster: Raster, settings: Settings) -> list[View]:
    size = _working_size(raster, settings)
    largest = max(WINDOW_SIZE, settings.raster_tiling.size if settings.raster_tiling else settings.image_size)
    columns, rows = (tile_spans(side, largest, WINDOW_OVERLAP, 1) for side in size)
    return [View(0, size, (x1, y1, x2, y2), False) for y1, y2 in rows for x1, x2 in columns]


def blocks_with_objects(
    width: int, height: int, found: Detections, block: tuple[int, int], margin: int = 0
) -> Iterator[tuple[tuple[int, int, int, int], Detections]]:
    """Blocks that cover a raster once, each with the boxes that come within `margin` of it, in its own pixels."""
    for y1, y2 in ((top, min(height, top + block[1])) for top in range(0, height, block[1])):
        in_row = found[(found.boxes[:, 3] > y1 - margin) & (found.boxes[:, 1] < y2 + margin)]
        for x1, x2 in ((left, min(width, left + block[0])) for left in range(0, width, block[0])):
            near = in_row[(in_row.boxes[:, 2] > x1 - margin) & (in_row.boxes[:, 0] < x2 + margin)]
            yield (x1, y1, x2, y2), replace(near, boxes=near.boxes - np.array((x1, y1) * 2, np.float32))


def _span_of_data(has_data: np.ndarray, least: int) -> slice:
    """Never shorter than `least`, or a scrap of data would be blown up to the size of a frame."""
    first, last = np.flatnonzero(has_data)[[0, -1]].tolist()
    length = min(len(has_data), max(least, last + 1 - first))
    start = min(first, len(has_data) - length)
    return slice(start, start + length)


def _on_data(found: Detections, has_data: np.ndarray) -> Detections:
    """Any data in a box keeps it: where white means nodata, so does the roof of a white van."""
    if has_data.all():
        return found
    boxes = np.c_[np.floor(found.boxes[:, :2]), np.ceil(found.boxes[:, 2:])].astype(int).tolist()
    return found[np.array([has_data[y1:y2, x1:x2].any() for x1, y1, x2, y2 in boxes], bool)]


def _detect_in_window(
    raster: Raster, view: View, detect: Callable[[np.ndarray], Detections], tiling: Tiling | None
) -> Detections:
    """In the pixels of the whole raster at its working size."""
    x1, y1, x2, y2 = np.multiply(view.window, (raster.width, raster.height) * 2) / (view.size * 2)
    pixels, has_data = raster.read((x1, y1, x2, y2), view.extent)
    if not has_data.any():
        return Detections.empty()
    least = tiling.size if tiling else max(view.extent)
    rows, columns = _span_of_data(np.any(has_data, axis=1), least), _span_of_data(np.any(has_data, axis=0), least)
    found = _on_data(detect(pixels[rows, columns]), has_data[rows, columns])
    corner = (view.window[0] + columns.start, view.window[1] + rows.start)
    return replace(found, boxes=found.boxes + np.array(corner * 2, np.float32))


def _inset(view: View, distance: float) -> np.ndarray:
    """The window, less a strip along each edge that it shares with another."""
    is_shared = np.not_equal(view.window, (0, 0, *view.size))
    return view.window + is_shared * distance * np.array([1, 1, -1, -1])


def detect_in_raster(
    raster: Raster, detect: Callable[[np.ndarray], Detections], settings: Settings, progress: Progress = iter
) -> Detections:
    """`detect` finds the objects in a window's pixels. The result is in the raster's own pixels."""
    views = plan_windows(raster, settings)
    inner, on_seams = [], []
    for view in progress(views):
        found = _detect_in_window(raster, view, detect, settings.raster_tiling)
        # Each half of an overlap is left to the window that shows more around it, so that it too gets one look.
        found = found[box_intersections(found.boxes, _inset(view, WINDOW_OVERLAP / 2 - 1)) > 0]
        clear = _inset(view, WINDOW_OVERLAP)
        is_inner = np.all((found.boxes[:, :2] >= clear[:2]) & (found.boxes[:, 2:] <= clear[2:]), axis=1)
        inner.append(found[is_inner])
        on_seams.append(found[~is_inner])
    joined = join_tiles(views, on_seams)
    joined = select(joined[nms(joined.boxes, joined.scores, joined.labels, settings.iou, settings.nms)], settings)
    found = Detections.concatenate([*inner, joined]).best_first()[: settings.max_detections]
    boxes = found.boxes / (views[0].size * 2) * ((raster.width, raster.height) * 2)
    return replace(found, boxes=boxes.astype(np.float32))
