"""Videos of a camera that pans, turns and zooms over a still picture, with exact tracks, and their IDF1."""

from collections import Counter

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from lightning_det.data.demo import SCENE_SIZE, _landscape, _sprite
from lightning_det.ops.boxes import array_iou, box_areas, clip_boxes
from lightning_det.structures import Detections


def camera_path(picture_size, frame_size, frames, speed=15, turn=8, zoom=0.1):
    """Matrices from the picture to each frame. The camera circles at `speed` px a frame, and returns to its start."""
    radius = speed / (2 * np.sin(np.pi / frames))
    for angle in np.arange(frames) * 2 * np.pi / frames:
        centre = np.array(picture_size) / 2 + radius * np.array([np.cos(angle), np.sin(angle)])
        matrix = cv2.getRotationMatrix2D(centre.tolist(), turn * np.sin(angle), 1 + zoom * np.sin(2 * angle))
        matrix[:, 2] += np.array(frame_size) / 2 - centre
        yield matrix


def filmed(picture, boxes, labels, matrix, frame_size):
    """The frame, the boxes that are at least half in it, and their rows in `boxes`."""
    by_centres = np.c_[matrix[:, :2], matrix[:, 2] + matrix[:, :2] @ (0.5, 0.5) - 0.5]
    frame = cv2.warpAffine(picture, by_centres, frame_size, borderValue=(114, 114, 114))
    corners = boxes[:, [[0, 1], [0, 3], [2, 3], [2, 1]]] @ matrix[:, :2].T + matrix[:, 2]
    moved = np.c_[corners.min(1), corners.max(1)].astype(np.float32)
    shown = clip_boxes(moved, *frame_size)
    rows = np.flatnonzero(box_areas(shown) >= box_areas(moved) / 2)
    return frame, Detections(shown[rows], np.full(len(rows), 0.9, np.float32), np.asarray(labels)[rows]), rows


def traffic(rng, scenes, objects, frames, top_speed=4):
    """Demo ground of `scenes` x `scenes`, with objects that drive on curves. Gives each picture, boxes and labels."""
    ground = np.vstack([np.hstack([_landscape(rng) for _ in range(scenes)]) for _ in range(scenes)])
    labels = rng.integers(3, size=objects)
    sprites = [_sprite(label, rng) for label in labels]
    sizes = np.array([sprite.shape[1::-1] for sprite in sprites])
    room = scenes * SCENE_SIZE - 30
    places, speeds = rng.uniform(0, room, (objects, 2)), rng.uniform(0, top_speed, (objects, 1))
    headings, turns = rng.uniform(0, 2 * np.pi, objects), rng.normal(0, 0.02, objects)
    for _ in range(frames):
        headings += turns
        places += speeds * np.c_[np.cos(headings), np.sin(headings)]
        present = ((places >= 0) & (places <= room)).all(1)
        picture, corners = ground.copy(), np.where(present[:, None], places.round(), -10_000).astype(int)
        for row in np.flatnonzero(present):
            (x, y), (width, height) = corners[row], sizes[row]
            picture[y : y + height, x : x + width] = sprites[row]
        yield cv2.GaussianBlur(picture, (3, 3), 0.5), np.c_[corners, corners + sizes], labels


def idf1(truths, results):
    """Each is a list of (boxes, ids) by frame. A result without an id, which is -1, is left out."""
    together, total = Counter(), 0
    for (true_boxes, true_ids), (boxes, ids) in zip(truths, results, strict=True):
        boxes, ids = boxes[ids >= 0], ids[ids >= 0]
        rows, columns = np.nonzero(array_iou(true_boxes[:, None], boxes) >= 0.5)
        together.update(zip(true_ids[rows].tolist(), ids[columns].tolist(), strict=True))
        total += len(true_ids) + len(ids)
    table = np.zeros(np.max(list(together), 0) + 1)
    table[tuple(np.array(list(together)).T)] = list(together.values())
    return 2 * table[linear_sum_assignment(table, maximize=True)].sum() / total
