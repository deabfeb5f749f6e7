"""Frames drawn into a training sample. Placement, affine and flips are one matrix, so pixels are resampled once."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lightning_det.data.frames import Frames
from lightning_det.ops.boxes import box_areas
from lightning_det.ops.letterbox import PAD_VALUE


class Sample(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray


class Placement(NamedTuple):
    frame: int
    matrix: np.ndarray  # 3 x 3, from the frame's coordinates to the sample's
    window: np.ndarray  # the part of the frame to draw, as a box


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def scaling(x: float, y: float) -> np.ndarray:
    return np.diag([x, y, 1.0])


def rotation_and_shear(degrees: float, shear_x: float, shear_y: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    shear = np.array([[1, np.tan(np.radians(shear_x)), 0], [np.tan(np.radians(shear_y)), 1, 0], [0, 0, 1]])
    return shear @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def transform_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around the transformed ones."""
    centres = (boxes[:, :2] + boxes[:, 2:]) @ matrix[:2, :2].T / 2 + matrix[:2, 2]
    halves = (boxes[:, 2:] - boxes[:, :2]) @ np.abs(matrix[:2, :2]).T / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _within(boxes: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(boxes, limit[[0, 1, 0, 1]]), limit[[2, 3, 2, 3]])


def rows_in_view(placement: Placement, size: int) -> tuple[int, int]:
    """The frame's rows that a sample of `size` pixels is drawn from: the first, and one past the last."""
    _, top, _, bottom = transform_boxes(np.array([[0, 0, size, size]]), np.linalg.inv(placement.matrix))[0]
    # A row more on either side, for the interpolation.
    return int(max(top - 1, placement.window[1])), int(min(bottom + 2, placement.window[3]))


def _draw(canvas: np.ndarray, frames: Frames, placement: Placement) -> bool:
    """False if none of the frame shows; it is then never decoded."""
    frame, matrix, window = placement
    left, top, right, bottom = (
        transform_boxes(window[None], matrix)[0].round().clip(0, len(canvas)).astype(int).tolist()
    )
    if left == right or top == bottom:
        return False
    x1, y1, x2, y2 = window.astype(int).tolist()
    # Boxes count from pixel edges and OpenCV from pixel centres, hence the halves.
    local = translation(-left - 0.5, -top - 0.5) @ matrix @ translation(x1 + 0.5, y1 + 0.5)
    border = cv2.BORDER_TRANSPARENT if matrix[0, 1] or matrix[1, 0] else cv2.BORDER_REPLICATE
    target = canvas[top:bottom, left:right]
    cv2.warpAffine(
        frames.pixels(frame)[y1:y2, x1:x2], local[:2], (right - left, bottom - top), target, cv2.INTER_LINEAR, border
    )
    return True


def compose(frames: Frames, placements: Sequence[Placement], size: int, min_side: float, min_visible: float) -> Sample:
    """Objects that end up under `min_side` pixels, or with less than `min_visible` of their area, are dropped."""
    canvas = np.full((size, size, 3), PAD_VALUE, np.uint8)
    parts = [(np.zeros((0, 4)), np.zeros(0, np.int64), np.zeros(0, bool))]
    for placement in placements:
        if _draw(canvas, frames, placement):
            boxes, labels, ignored = frames.labels(placement.frame)
            inside = _within(boxes, placement.window)
            shown = transform_boxes(inside, placement.matrix).clip(0, size)
            visible = box_areas(shown) > min_visible * ~ignored * box_areas(transform_boxes(boxes, placement.matrix))
            kept = visible & (box_areas(inside) > 0) & (shown[:, 2:] - shown[:, :2] > min_side).all(1)
            parts.append((shown[kept], labels[kept], ignored[kept]))
    return Sample(canvas, *(np.concatenate(column) for column in zip(*parts, strict=True)))
