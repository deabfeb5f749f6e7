"""From a view's raw output to detections, and from several views' detections to one list."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_det.inference.labels import one_label_each
from lightning_det.inference.seams import join_tiles, whole_in_a_tile
from lightning_det.inference.settings import Settings
from lightning_det.inference.views import View
from lightning_det.ops.boxes import box_areas
from lightning_det.ops.nms import nms, suppressors
from lightning_det.structures import Detections

# A pass's vote counts fully for objects that it sees between these sizes, and falls off with the square beyond them.
SMALLEST_CLEAR_SIZE, LARGEST_CLEAR_SIZE = 12.0, 48.0
# As an object grows between these sizes in the whole frame, the tiles lose their power to lower its score.
WHOLE_FRAME_DECIDES = (24.0, 64.0)
# Weak sightings add to a fused score, so views report down to this even when the user's threshold is higher.
VOTING_CONFIDENCE = 0.02
# Scoring needs weak candidates too, so a limit that would leave no room for them beside the confident ones grows.
ROOM_FOR_WEAK_CANDIDATES = 3


def _candidate_limit(scores: np.ndarray, settings: Settings) -> int:
    if settings.max_candidates is None:
        return len(scores)
    if settings.complete_above is None:
        return settings.max_candidates
    return max(settings.max_candidates, ROOM_FOR_WEAK_CANDIDATES * int((scores > settings.complete_above).sum()))


def decode_view(boxes: np.ndarray, scores: np.ndarray, view: View, settings: Settings, confidence: float) -> Detections:
    """Every (box, class) above the confidence is a candidate. The result is in the scaled image's pixels."""
    flat = scores.reshape(-1)
    chosen = np.flatnonzero(flat > confidence)
    if settings.classes is not None and settings.multi_label:
        chosen = chosen[np.isin(chosen % scores.shape[1], settings.classes)]
    limit = _candidate_limit(flat[chosen], settings)
    if len(chosen) > limit:
        chosen = np.sort(chosen[np.argpartition(-flat[chosen], limit)[:limit]])
    rows, labels = np.divmod(chosen, scores.shape[1])
    found = Detections(boxes.take(rows, 0), flat[chosen], labels)
    found = found[nms(found.boxes, found.scores, found.labels, settings.iou, settings.nms)]
    found.boxes = view.to_scaled_image(found.boxes, settings.stride)
    return found[box_areas(found.boxes) > 0]


class _Pass(NamedTuple):
    views: list[View]
    scale: np.ndarray  # [4], from a box in the image's pixels to one in this pass's
    found: Detections  # in the image's pixels


def _vote_weights(sizes: np.ndarray, is_whole_frame: np.ndarray) -> np.ndarray:
    """[objects, passes], from the size at which each pass sees each object."""
    # No object is too large for the whole frame, or for the coarsest pass: nothing else would see it better.
    largest = np.maximum(sizes.min(1), sizes[:, is_whole_frame].max(1, initial=LARGEST_CLEAR_SIZE))
    return (np.minimum(1, sizes / SMALLEST_CLEAR_SIZE) * np.minimum(1, largest[:, None] / sizes)) ** 2


def _fuse(passes: Sequence[_Pass], settings: Settings) -> Detections:
    """Boxes of one object are averaged by score. Its score is the mean over passes, by how well each could see it."""
    pooled = Detections.concatenate([one.found for one in passes])
    voter = np.repeat(np.arange(len(passes)), [len(one.found) for one in passes])
    order = np.argsort(-pooled.scores, kind="stable")
    pooled, voter = pooled[order], voter[order]
    owners = suppressors(pooled.boxes, pooled.labels, settings.iou, settings.nms)
    leaders, cluster = np.unique(owners, return_inverse=True)
    fused = pooled[leaders]
    votes = np.zeros((len(fused), len(passes)))
    np.maximum.at(votes, (cluster, voter), pooled.scores)

    sizes = np.sqrt(box_areas(fused.boxes)).clip(min=1e-3)[:, None] * [one.scale[0] for one in passes]
    is_whole_frame = np.array([one.views[0].is_whole_frame for one in passes])
    weights = _vote_weights(sizes, is_whole_frame)
    # A pass that missed an object has no say on it if no tile showed all of it.
    was_shown = np.stack([whole_in_a_tile(fused.boxes * one.scale, one.views) for one in passes], 1)
    weights *= was_shown | (votes > 0)
    scores = np.average(votes, 1, weights)
    if is_whole_frame.any():
        whole_frame_scores = np.average(votes[:, is_whole_frame], 1, weights[:, is_whole_frame])
        authority = np.interp(sizes[:, is_whole_frame].mean(1), WHOLE_FRAME_DECIDES, (0, 1))
        scores = np.maximum(scores, authority * whole_frame_scores)

    shares = pooled.scores * weights[cluster, voter]
    sums = np.stack([np.bincount(cluster, shares * side) for side in pooled.boxes.T], 1)
    boxes = sums / np.bincount(cluster, shares)[:, None]
    return Detections(boxes.astype(np.float32), scores.astype(np.float32), fused.labels).best_first()


def select(found: Detections, settings: Settings) -> Detections:
    """What the settings ask for, out of an image's detections, which come best first."""
    found = found[found.scores > settings.confidence]
    if not settings.multi_label:
        found = found[one_label_each(found, settings)]
    if settings.classes is not None:
        found = found[np.isin(found.labels, settings.classes)]
    return found[: settings.max_detections]


def merge_views(
    views: Sequence[View], found: Sequence[Detections], width: int, height: int, settings: Settings
) -> Detections:
    """The image's detections, in its own pixels."""
    passes, extent = [], np.array((width, height) * 2, np.float32)
    for pass_index in range(views[-1].pass_index + 1):
        own = [index for index, view in enumerate(views) if view.pass_index == pass_index]
        tiles = [views[index] for index in own]
        joined = join_tiles(tiles, [found[index] for index in own])
        size = np.array(tiles[0].size * 2, np.float32)
        in_image = Detections(joined.boxes / size * extent, joined.scores, joined.labels)
        passes.append(_Pass(tiles, size / extent, in_image))
    nothing_to_fuse = len(views) == 1 or not any(len(one.found) for one in passes)
    return select(passes[0].found if nothing_to_fuse else _fuse(passes, settings), settings)
