"""Greedy non-maximum suppression by class, with IoU or DIoU.

Tiny boxes overlap few others. A scan along x, band by band, finds the few pairs that could pass the threshold, and the
greedy order is then resolved on those pairs alone. There is no time limit: the result is always exact.
"""

from collections.abc import Iterator

import numpy as np

from lightning_det.ops.boxes import array_iou

NMS_KINDS = ("iou", "diou")
PAIRS_A_CHUNK = 2**17
# Past this many neighbours a box, comparing each survivor with all that remain is cheaper than listing pairs.
CROWDED = 400
BAND_OVER_SLACK, LEAST_BAND_HEIGHT = 3, 8


def _overlap(first: np.ndarray, second: np.ndarray, kind: str) -> np.ndarray:
    iou = array_iou(first, second)
    if kind == "iou":
        return iou
    gap = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    hull = np.maximum(first[..., 2:], second[..., 2:]) - np.minimum(first[..., :2], second[..., :2])
    return iou - np.square(gap).sum(-1) / np.maximum(np.square(hull).sum(-1), 1e-12)


def _neighbour_pairs(counts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In chunks: each position i paired with the `counts[i]` positions after it."""
    ends = np.cumsum(counts)
    cuts = np.searchsorted(ends, np.arange(PAIRS_A_CHUNK, ends[-1], PAIRS_A_CHUNK))
    for rows in np.split(np.arange(len(counts)), cuts):
        sizes = counts[rows]
        yield np.repeat(rows, sizes), np.arange(sizes.sum()) + np.repeat(rows + 1 - np.cumsum(sizes) + sizes, sizes)


def _resolve(count: int, better: np.ndarray, worse: np.ndarray) -> np.ndarray:
    owners = np.arange(count)
    kept = np.zeros(count, bool)
    undecided = np.ones(count, bool)
    waiting, threatened = better, worse
    while undecided.any():
        safe = undecided.copy()
        safe[threatened] = False
        kept |= safe
        undecided &= ~safe
        undecided[threatened[safe[waiting]]] = False
        open_pairs = undecided[waiting] & undecided[threatened]
        waiting, threatened = waiting[open_pairs], threatened[open_pairs]
    np.minimum.at(owners, worse[kept[better]], better[kept[better]])
    return owners


def _owners_in_a_crowd(boxes: np.ndarray, labels: np.ndarray, threshold: float, kind: str) -> np.ndarray:
    owners = np.arange(len(boxes))
    for label in np.unique(labels):
        rest = np.flatnonzero(labels == label)
        while len(rest):
            best, rest = rest[0], rest[1:]
            covered = _overlap(boxes[best], boxes.take(rest, 0), kind) > threshold
            owners[rest[covered]] = best
            rest = rest[~covered]
    return owners


def _in_bands(tops: np.ndarray, slack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each box's index and band, once for each horizontal band that its slack below its top reaches."""
    height = max(LEAST_BAND_HEIGHT, BAND_OVER_SLACK * float(slack.mean()))
    offsets = tops.astype(np.float64) - tops.min()
    first = (offsets // height).astype(np.int64)
    copies = np.maximum(1, ((offsets + slack) // height).astype(np.int64) - first + 1)
    indices = np.repeat(np.arange(len(tops)), copies)
    return indices, np.arange(len(indices)) + np.repeat(first - np.cumsum(copies) + copies, copies)


def suppressors(boxes: np.ndarray, labels: np.ndarray, threshold: float, kind: str = "iou") -> np.ndarray:
    """For boxes sorted best first: the index of the survivor that suppresses each one, or its own."""
    if not len(boxes):
        return np.zeros(0, np.int64)
    # Two boxes pass the threshold only if, on each axis, they share that fraction of both their sides.
    slack = (1 - threshold) * (boxes[:, 2:] - boxes[:, :2]) + 1e-2
    order, bands = _in_bands(boxes[:, 1], slack[:, 1])
    # Each class's each band gets a stretch of the x axis to itself.
    left = boxes[order, 0] + (labels[order] * (bands.max() + 1) + bands) * (float(np.ptp(boxes)) + 1)
    by_left = np.argsort(left)
    order, left = order[by_left], left[by_left]
    top, bottom = boxes[order, 1], boxes[order, 1] + slack[order, 1]
    counts = np.searchsorted(left, left + slack[order, 0], side="right") - np.arange(1, len(order) + 1)
    # In a large frame of many crowds, comparing each survivor with all the rest would take minutes.
    if counts.mean() > CROWDED and counts.mean() ** 2 > len(boxes):
        return _owners_in_a_crowd(boxes, labels, threshold, kind)
    pairs = []
    for first, second in _neighbour_pairs(counts):
        near = np.flatnonzero((top.take(second) <= bottom.take(first)) & (top.take(first) <= bottom.take(second)))
        first, second = order.take(first.take(near)), order.take(second.take(near))
        hit = _overlap(boxes.take(first, 0), boxes.take(second, 0), kind) > threshold
        pairs.append(np.stack([np.minimum(first, second)[hit], np.maximum(first, second)[hit]]))
    return _resolve(len(boxes), *np.concatenate(pairs, 1))


def nms(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, threshold: float, kind: str = "iou") -> np.ndarray:
    """Indices of the survivors, best first."""
    order = np.argsort(-scores, kind="stable")
    return order[suppressors(boxes[order], labels[order], threshold, kind) == np.arange(len(order))]
