"""Which box of a frame shows which object of the frames before.

Boxes of a few pixels seldom overlap from one frame to the next, so they are matched by distance. Each object has a
Kalman filter for its own motion over the ground, and the camera's motion is applied to all of them.
"""

from dataclasses import dataclass, fields

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from lightning_det.inference.camera import moved_points
from lightning_det.structures import Detections

# Standard deviations, each as pixels plus a share of the object's size.
JITTER = (1.0, 0.05)  # of a detected box's place
FIRST_SPEED = (2.5, 0.12)  # of a new object's own motion in a frame
ACCELERATION = (0.15, 0.005)  # in a frame
SIZE_CHANGE = 0.25  # of the logarithm of a side
# A weak box often spans half a car or two cars, and must not set a parked one moving. Its variance is up to this
# many times greater.
DOUBT = 10
# Costs are squared standard deviations.
GATE, OTHER_CLASS, HIGHEST_COST = 16.0, 3.0, 32.0
# A detector sometimes draws two boxes on one object. The twin that this starts must not take the object's box when
# there is only one, so an object pays for having been seen less often than a rival.
JUNIORITY = 3.0
NEIGHBOURS = 6
# A box this near the frame's edge may go on beyond it.
EDGE = 2.0
# An object that is lost is looked for within its own size, plus this share of the way that it has gone since. The
# filter's own doubt grows without end, and would let it take over new objects.
STRAYING = 0.4
# How many frames an object is remembered without being seen. One that stands still is found again by the camera's
# motion alone. The speed is in the object's sizes a frame.
MEMORY_IF_MOVING, MEMORY_IF_STILL, STILL_SPEED = 60, 300, 0.03
MEMORY_A_SIGHTING = 10


def _sizes(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=1)


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _variance(deviation: tuple[float, float], boxes: np.ndarray) -> np.ndarray:
    return (deviation[0] + deviation[1] * _sizes(boxes).mean(1)) ** 2


@dataclass
class _Objects:
    """One row for each object that is remembered."""

    keys: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray  # [N, 4], where it is expected
    cut: np.ndarray  # [N, 4], the sides that the frame's edge has hidden so far
    velocities: np.ndarray  # [N, 2]
    covariances: np.ndarray  # [N, 2, 2] of place and velocity, the same along both axes
    sightings: np.ndarray
    unseen: np.ndarray  # frames since the last sighting

    @classmethod
    def first_seen(cls, keys: np.ndarray, labels: np.ndarray, boxes: np.ndarray, cut: np.ndarray) -> _Objects:
        covariances = np.zeros((len(keys), 2, 2))
        covariances[:, 0, 0], covariances[:, 1, 1] = _variance(JITTER, boxes), _variance(FIRST_SPEED, boxes)
        sightings = np.ones(len(keys), int)
        return cls(keys, labels, boxes, cut, np.zeros((len(keys), 2)), covariances, sightings, 0 * sightings)

    def kept_with(self, kept: np.ndarray, new: _Objects) -> _Objects:
        columns = (field.name for field in fields(self))
        return _Objects(*(np.concatenate([getattr(self, name)[kept], getattr(new, name)]) for name in columns))

    def spread(self, step: int) -> np.ndarray:
        """The variance of where each object's next box lies."""
        jitter = _variance(JITTER, self.boxes)
        reach = _sizes(self.boxes).mean(1) + STRAYING * np.hypot(*self.velocities.T) * step * self.unseen
        widest = np.where(self.unseen > 2, np.maximum(reach**2 / GATE, 4 * jitter), np.inf)
        return np.minimum(self.covariances[:, 0, 0] + jitter, widest)

    def is_still(self) -> np.ndarray:
        return np.hypot(*self.velocities.T) < STILL_SPEED * _sizes(self.boxes).mean(1)


def _offsets(expected: np.ndarray, boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[N, 2]: how far boxes lie from where they were expected, going by the `known` sides."""
    sides = ((boxes - expected) * known).reshape(-1, 2, 2)
    return sides.sum(1) / known.reshape(-1, 2, 2).sum(1).clip(min=1)


def _nearest(places: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    """[N, count]: the rows of `others` that lie nearest to each place."""
    return cv2.batchDistance(places.astype(np.float32), others.astype(np.float32), cv2.CV_32F, K=count)[1]


def _cheapest_pairs(rows: np.ndarray, columns: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the candidate pairs, those of least total cost that use each row and column at most once."""
    if not len(rows):
        return rows, columns
    # Each row also has a column of its own, which stands for staying unmatched.
    own, first_spare = np.arange(rows.max() + 1), columns.max() + 1
    weights = np.r_[costs, np.full(len(own), HIGHEST_COST)] + 1
    places = np.r_[rows, own].astype(np.int32), np.r_[columns, first_spare + own].astype(np.int32)
    rows, columns = min_weight_full_bipartite_matching(csr_array((weights, places)))
    return rows[columns < first_spare], columns[columns < first_spare]


class Associator:
    """Gives each box the key of its object. `step` is the number of the video's frames between two calls."""

    def __init__(self, step: int = 1) -> None:
        self.step, self.next_key = step, 0
        nothing = np.zeros(0, int)
        self.objects = _Objects.first_seen(nothing, nothing, np.zeros((0, 4)), np.zeros((0, 4), bool))

    def _advance(self, motion: np.ndarray) -> None:
        objects, step = self.objects, self.step
        # What is left of a parked car's velocity is noise, which would carry it away while it is out of sight.
        objects.velocities[objects.is_still() & (objects.unseen > 0)] = 0
        centres = _centres(objects.boxes) + step * objects.velocities
        moved = moved_points(centres, motion)
        axes = np.stack([moved_points(centres + unit, motion) - moved for unit in np.eye(2)], 2)
        halves = (objects.boxes[:, 2:] - objects.boxes[:, :2]) * np.linalg.norm(axes, axis=1).clip(0.5, 2) / 2
        objects.boxes = np.c_[moved - halves, moved + halves].clip(-1e6, 1e6)
        objects.velocities = (axes.clip(-2, 2) @ objects.velocities[..., None])[..., 0]
        ahead = np.array([[1, step], [0, 1]])
        disturbance = np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        objects.covariances = ahead @ objects.covariances @ ahead.T
        objects.covariances += _variance(ACCELERATION, objects.boxes)[:, None, None] * disturbance
        objects.unseen += 1

    def _costs(
        self, rows: np.ndarray, boxes: np.ndarray, labels: np.ndarray, cut: np.ndarray, frame: np.ndarray
    ) -> np.ndarray:
        """For pairs of an object and a box: twice the negative log-likelihood, or infinity outside the gate."""
        objects = self.objects
        expected, known = objects.boxes[rows], ~objects.cut[rows] & ~cut
        jitter, variance = _variance(JITTER, expected), objects.spread(self.step)[rows]
        # Along an axis with no side to go by, the parts within the frame are compared.
        has_side = np.tile(known.reshape(-1, 2, 2).any(1), 2)
        shown = expected.clip(0, frame)
        distance = np.square(_offsets(np.where(has_side, expected, shown), boxes, known | ~has_side)).sum(1) / variance
        is_comparable = ~objects.cut[rows].reshape(-1, 2, 2).any(1)
        growth = np.log((_sizes(boxes) + 2) / (_sizes(shown) + 2)) * is_comparable
        misfit = np.square(growth / SIZE_CHANGE).sum(1)
        costs = distance + misfit + 2 * np.log(variance / jitter) + OTHER_CLASS * (labels != objects.labels[rows])
        return np.where((distance < GATE) & (misfit < GATE), costs, np.inf)

    def _match(self, found: Detections, cut: np.ndarray, is_clear: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Each box's row among the objects, or -1. Faint boxes get only the objects that the clear ones leave."""
        objects, owners = self.objects, np.full(len(found), -1)
        reach = _sizes(objects.boxes) / 2 + np.sqrt(GATE * objects.spread(self.step))[:, None]
        free = ((objects.boxes[:, 2:] + reach > 0) & (objects.boxes[:, :2] - reach < frame[:2])).all(1)
        for wanted in (is_clear, ~is_clear):
            waiting, offered = np.flatnonzero(free), np.flatnonzero(wanted)
            if len(waiting) and len(offered):
                count = min(NEIGHBOURS, len(waiting))
                places = _centres(objects.boxes[waiting].clip(0, frame))
                rows = waiting[_nearest(_centres(found.boxes[offered]), places, count).ravel()]
                columns = offered.repeat(count)
                costs = self._costs(rows, found.boxes[columns], found.labels[columns], cut[columns], frame)
                usable = costs < HIGHEST_COST
                sightings = np.where(usable, objects.sightings[rows], 1).reshape(-1, count)
                costs += JUNIORITY * np.log(sightings.max(1, keepdims=True) / sightings).ravel()
                columns, rows = _cheapest_pairs(
                    columns[usable], rows[usable], costs[usable].clip(max=HIGHEST_COST - 0.1)
                )
                owners[columns], free[rows] = rows, False
        return owners

    def _correct(self, rows: np.ndarray, found: Detections, cut: np.ndarray) -> None:
        objects = self.objects
        expected, covariances, known = objects.boxes[rows], objects.covariances[rows], ~objects.cut[rows] & ~cut
        offsets = _offsets(expected, found.boxes, known)
        noise = _variance(JITTER, expected) * (1 + DOUBT * (1 - found.scores) ** 2)
        gains = covariances[:, 0] / (covariances[:, 0, 0] + noise)[:, None]
        objects.velocities[rows] += gains[:, 1:] * offsets
        objects.covariances[rows] -= gains[:, :, None] * covariances[:, None, 0]
        # The filter moves the box, and its size goes half of the way to the one seen.
        placed = expected + np.tile(gains[:, :1] * offsets, 2)
        placed += known * (found.boxes - expected - np.tile(offsets, 2)) / 2
        # A side that the frame cuts lies where it was expected, and at least as far out as the box shows.
        outermost = np.c_[np.minimum(placed, found.boxes)[:, :2], np.maximum(placed, found.boxes)[:, 2:]]
        objects.boxes[rows] = np.where(known, placed, np.where(cut, outermost, found.boxes))
        objects.cut[rows] &= cut
        objects.labels[rows], objects.unseen[rows] = found.labels, 0

    def update(self, found: Detections, is_clear: np.ndarray, motion: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The keys of a frame's boxes. A faint box can continue an object but not start one, and otherwise gets -1."""
        frame = np.array(size * 2)
        cut = np.c_[found.boxes[:, :2] <= EDGE, found.boxes[:, 2:] >= frame[2:] - EDGE]
        self._advance(motion)
        objects, owners = self.objects, self._match(found, cut, is_clear, frame)
        is_matched, is_new = owners >= 0, (owners < 0) & is_clear
        self._correct(owners[is_matched], found[is_matched], cut[is_matched])
        objects.sightings[owners[is_matched & is_clear]] += 1

        keys = np.full(len(found), -1)
        keys[is_matched] = objects.keys[owners[is_matched]]
        keys[is_new] = self.next_key + np.arange(is_new.sum())
        self.next_key += int(is_new.sum())
        memory = np.where(objects.is_still(), MEMORY_IF_STILL, MEMORY_IF_MOVING)
        kept = objects.unseen <= np.minimum(memory, MEMORY_A_SIGHTING * objects.sightings)
        new = _Objects.first_seen(keys[is_new], found.labels[is_new], found.boxes[is_new].astype(float), cut[is_new])
        self.objects = objects.kept_with(kept, new)
        return keys

    def in_view(self, size: tuple[int, int]) -> np.ndarray:
        """For each of `objects`: whether its centre lies in the frame."""
        centres = _centres(self.objects.boxes)
        return np.all((centres > 0) & (centres < size), axis=1)
