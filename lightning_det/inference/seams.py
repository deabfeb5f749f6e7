"""From the detections of one pass's tiles to one list, with the objects that a seam cuts made whole."""

import itertools
from collections.abc import Sequence

import numpy as np

from lightning_det.inference.views import View
from lightning_det.ops.boxes import array_iou
from lightning_det.structures import Detections

# A box that ends this near an inner tile edge, in scaled pixels, may go on beyond it.
SEAM_MARGIN = 2.0
SAME_OBJECT_IOU = 0.5
WEAKEST_PIECE = 0.02
OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


def _cut_sides(boxes: np.ndarray, view: View) -> np.ndarray:
    """[N, 4]: which sides of each box touch an edge that the tile shares with another."""
    inner = np.not_equal(view.window, (0, 0, *view.size))
    return inner & (np.abs(boxes - view.window) <= SEAM_MARGIN)


def whole_in_a_tile(boxes: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """[N]: whether any of a pass's tiles holds all of each box, clear of its seams."""
    windows = np.array([view.window for view in views], np.float32)
    inner = windows != (0, 0, *views[0].size)
    clear = windows + OUTWARDS * np.where(inner, -SEAM_MARGIN, np.inf)
    # The tiles form a grid, so each axis is settled by itself.
    fits = np.ones(len(boxes), bool)
    for axis in (0, 1):
        starts, ends = np.unique(clear[:, [axis, axis + 2]], axis=0).T
        fits &= ((boxes[:, axis, None] > starts) & (boxes[:, axis + 2, None] < ends)).any(1)
    return fits


def _partners(first: Detections, second: Detections, band: np.ndarray) -> list[tuple[int, int]]:
    """Which pieces of two tiles agree within the band that the tiles share. Each has at most one partner."""
    low, high = np.tile(band[:2], 2), np.tile(band[2:], 2)
    agreement = array_iou(first.boxes.clip(low, high)[:, None], second.boxes.clip(low, high))
    agreement *= first.labels[:, None] == second.labels
    rows, columns = np.nonzero(agreement > SAME_OBJECT_IOU)
    strength = agreement[rows, columns] * first.scores[rows] * second.scores[columns]
    partners: dict[int, int] = {}
    for index in np.argsort(-strength, kind="stable"):
        if rows[index] not in partners and columns[index] not in partners.values():
            partners[rows[index]] = columns[index]
    return list(partners.items())


def _stitch(views: Sequence[View], pieces: Sequence[Detections]) -> Detections:
    """One box for the pieces of each object. A piece with no partner is all that was seen of its object, and stays."""
    # Each piece goes on a little past its cuts, so that those of tiles that merely touch have a band in common too.
    reach, continued = 2 * SEAM_MARGIN * OUTWARDS, []
    for view, part in zip(views, pieces, strict=True):
        boxes = np.where(_cut_sides(part.boxes, view), view.window + reach, part.boxes)
        continued.append(Detections(boxes, part.scores, part.labels))
    windows = [view.window + reach for view in views]
    starts = np.cumsum([0, *map(len, pieces)])
    objects = np.arange(starts[-1])
    for first, second in itertools.combinations(np.flatnonzero(np.diff(starts)), 2):
        band = np.r_[np.maximum(windows[first], windows[second])[:2], np.minimum(windows[first], windows[second])[2:]]
        if (band[2:] > band[:2]).all():
            for one, other in _partners(continued[first], continued[second], band):
                objects[objects == objects[starts[second] + other]] = objects[starts[first] + one]

    pooled = Detections.concatenate(pieces)
    _, leaders, owner = np.unique(objects, return_index=True, return_inverse=True)
    joined = pooled[leaders]
    np.minimum.at(joined.boxes[:, :2], owner, pooled.boxes[:, :2])
    np.maximum.at(joined.boxes[:, 2:], owner, pooled.boxes[:, 2:])
    np.maximum.at(joined.scores, owner, pooled.scores)
    return joined


def join_tiles(views: Sequence[View], found: Sequence[Detections]) -> Detections:
    """A box that a seam cuts is dropped if another tile shows that place whole, and is otherwise a piece to stitch."""
    if len(views) == 1:
        return found[0]
    whole, pieces = [], []
    for view, part in zip(views, found, strict=True):
        is_cut = _cut_sides(part.boxes, view).sum(1) > 0
        whole.append(part[~is_cut])
        cut = part[is_cut & (part.scores > WEAKEST_PIECE)]
        pieces.append(cut[~whole_in_a_tile(cut.boxes, views)])
    return Detections.concatenate([*whole, _stitch(views, pieces)])
