"""From a view's raw output to detections, and from several views' detections to one list."""

from collections.abc import Sequence

import numpy as np

from lightning_det.inference.settings import Settings
from lightning_det.inference.views import View
from lightning_det.ops.boxes import array_iou, box_areas
from lightning_det.ops.nms import nms, suppressors
from lightning_det.structures import Detections

# A box that ends this near an inner tile edge, in scaled pixels, may go on beyond it.
SEAM_MARGIN = 2.0
SAME_OBJECT_IOU = 0.5
# A sweep's vote counts fully for objects that it sees at this size or more, and falls off below it.
CLEAR_SIZE = 12.0
# Weak sightings add to a fused score, so views report down to this even when the user's threshold is higher.
VOTING_CONFIDENCE = 0.02


def decode_view(boxes: np.ndarray, scores: np.ndarray, view: View, settings: Settings, confidence: float) -> Detections:
    """Every (box, class) above the confidence is a candidate. The result is in the scaled image's pixels."""
    flat = scores.reshape(-1)
    chosen = np.flatnonzero(flat > confidence)
    if settings.classes is not None:
        chosen = chosen[np.isin(chosen % scores.shape[1], settings.classes)]
    if settings.max_candidates and len(chosen) > settings.max_candidates:
        chosen = np.sort(chosen[np.argpartition(-flat[chosen], settings.max_candidates)[: settings.max_candidates]])
    rows, labels = np.divmod(chosen, scores.shape[1])
    found = Detections(boxes.take(rows, 0), flat[chosen], labels)
    found = found[nms(found.boxes, found.scores, found.labels, settings.iou, settings.nms)]
    found.boxes = view.to_scaled_image(found.boxes, settings.stride)
    return found[box_areas(found.boxes) > 0]


def _seam_cuts(found: Detections, view: View) -> np.ndarray:
    """[N, 4]: which sides of each box touch an edge that the tile shares with another."""
    inner = np.not_equal(view.window, (0, 0, *view.size))
    return inner & (np.abs(found.boxes - view.window) <= SEAM_MARGIN)


def _stitch(pieces: Detections, windows: np.ndarray) -> Detections:
    """Join the pieces of objects too long for any one tile: those that agree where their tiles overlap."""
    groups = np.arange(len(pieces))
    for index, (box, window) in enumerate(zip(pieces.boxes, windows, strict=True)):
        others = np.flatnonzero((pieces.labels == pieces.labels[index]) & (windows != window).any(1))
        low, high = (
            np.tile(np.maximum(windows[others, :2], window[:2]), 2),
            np.tile(np.minimum(windows[others, 2:], window[2:]), 2),
        )
        agreement = array_iou(box.clip(low, high), pieces.boxes[others].clip(low, high))
        for tile in np.unique(windows[others[agreement > SAME_OBJECT_IOU]], axis=0):
            partner = others[np.argmax(agreement * (windows[others] == tile).all(1))]
            groups[groups == groups[partner]] = groups[index]
    leaders, sizes = np.unique(groups, return_counts=True)
    joined = pieces[leaders[sizes > 1]]
    for row, leader in enumerate(leaders[sizes > 1]):
        members = pieces[groups == leader]
        joined.boxes[row] = *members.boxes[:, :2].min(0), *members.boxes[:, 2:].max(0)
        joined.scores[row] = members.scores.max()
    return joined


def _join_tiles(views: Sequence[View], found: Sequence[Detections], settings: Settings) -> Detections:
    """One sweep's detections. A box cut by a seam is dropped if it is short enough to be whole in the next tile."""
    if len(views) == 1 or settings.tiling is None:
        return found[0]
    whole, pieces, windows = [], [], []
    for view, part in zip(views, found, strict=True):
        cuts = _seam_cuts(part, view)
        short = np.tile(part.boxes[:, 2:] - part.boxes[:, :2], 2) < settings.tiling.overlap - 2 * SEAM_MARGIN
        whole.append(part[cuts.sum(1) == 0])
        pieces.append(part[cuts.any(1) & ~(cuts & short).any(1) & (part.scores > VOTING_CONFIDENCE)])
        windows += [view.window] * len(pieces[-1])
    return Detections.concatenate([*whole, _stitch(Detections.concatenate(pieces), np.reshape(windows, (-1, 4)))])


def _fuse(sweeps: Sequence[Detections], scales: np.ndarray, settings: Settings) -> Detections:
    """Boxes of one object are averaged by score. Its score is the mean over sweeps, by how well each could see it."""
    pooled = Detections.concatenate(sweeps)
    order = np.argsort(-pooled.scores, kind="stable")
    pooled, sweep = pooled[order], np.repeat(np.arange(len(sweeps)), [len(part) for part in sweeps])[order]
    leaders, cluster = np.unique(
        suppressors(pooled.boxes, pooled.labels, settings.iou, settings.nms), return_inverse=True
    )
    fused = pooled[leaders]
    clarity = np.minimum(1, np.sqrt(box_areas(fused.boxes))[:, None] * scales / CLEAR_SIZE) ** 2
    best = np.zeros_like(clarity)
    np.maximum.at(best, (cluster, sweep), pooled.scores)
    fused.scores = ((best * clarity).sum(1) / clarity.sum(1)).astype(np.float32)
    weights = pooled.scores * clarity[cluster, sweep]
    sums = np.stack([np.bincount(cluster, weights * side) for side in pooled.boxes.T], 1)
    fused.boxes = (sums / np.bincount(cluster, weights)[:, None]).astype(np.float32)
    return fused.best_first()


def merge_views(
    views: Sequence[View], found: Sequence[Detections], width: int, height: int, settings: Settings
) -> Detections:
    """The image's detections, in its own pixels."""
    sweeps, scales = [], []
    for sweep in range(views[-1].sweep + 1):
        own = [index for index, view in enumerate(views) if view.sweep == sweep]
        joined = _join_tiles([views[index] for index in own], [found[index] for index in own], settings)
        size = np.array(views[own[0]].size * 2, np.float32)
        sweeps.append(
            Detections(joined.boxes / size * np.array((width, height) * 2, np.float32), joined.scores, joined.labels)
        )
        scales.append(size[0] / width)
    merged = sweeps[0] if len(views) == 1 else _fuse(sweeps, np.array(scales), settings)
    return merged[merged.scores > settings.confidence][: settings.max_detections]
