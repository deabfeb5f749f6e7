"""The way that each tracked object has come over the ground. A parked car has no trail, however the camera moves."""

from collections import defaultdict, deque

import cv2
import numpy as np

from lightning_det.inference.camera import moved_points
from lightning_det.reports.drawing import class_colour, draw_detections
from lightning_det.structures import NO_TRACK, Detections

TRAIL_FRAMES = 20


class Trails:
    """Give `draw` each frame in turn."""

    def __init__(self) -> None:
        self.ids: deque[np.ndarray] = deque(maxlen=TRAIL_FRAMES)
        self.centres: deque[np.ndarray] = deque(maxlen=TRAIL_FRAMES)

    def draw(self, image: np.ndarray, found: Detections, motion: np.ndarray) -> np.ndarray:
        """A copy with boxes, ids and trails. `motion` is the homography from the last frame to this one."""
        canvas = draw_detections(image, found)
        self.add_to(canvas, found, motion)
        return canvas

    def add_to(self, canvas: np.ndarray, found: Detections, motion: np.ndarray) -> None:
        assert found.tracks is not None
        # A box that the frame's edge cuts has its centre in the wrong place.
        is_whole = (found.boxes[:, :2] > 1).all(1) & (found.boxes[:, 2:] < np.array(canvas.shape[1::-1]) - 1).all(1)
        found = found[is_whole & (found.tracks != NO_TRACK)]
        assert found.tracks is not None
        self.centres = deque((moved_points(centres, motion) for centres in self.centres), TRAIL_FRAMES)
        self.centres.append((found.boxes[:, :2] + found.boxes[:, 2:]) / 2)
        self.ids.append(found.tracks)

        ids = np.concatenate(self.ids)
        order = np.argsort(ids, kind="stable")
        points = np.concatenate(self.centres)[order].clip(-(2**15), 2**15).astype(np.int32)
        starts, ends = (np.searchsorted(ids[order], found.tracks, side) for side in ("left", "right"))
        # A trail that stays within its box is the box's own jitter.
        has_moved = (np.abs(points[starts] - points[ends - 1]) > (found.boxes[:, 2:] - found.boxes[:, :2]) / 2).any(1)
        by_label = defaultdict(list)
        for row in np.flatnonzero(has_moved):
            by_label[int(found.labels[row])].append(points[starts[row] : ends[row]])
        for label, lines in by_label.items():
            cv2.polylines(canvas, lines, False, class_colour(label), max(1, max(canvas.shape) // 1300), cv2.LINE_AA)
