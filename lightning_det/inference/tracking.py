"""Ids for the objects of a video, so that each is counted once.

Over many frames, almost any faint object passes the confidence once. So an object gets an id only when the evidence
for it has added up, and frames are held back for a moment, so that it has that id from its first frame on.
"""

import itertools
from collections import deque
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_det.inference.association import Associator
from lightning_det.inference.camera import Camera
from lightning_det.inference.settings import Settings
from lightning_det.structures import NO_TRACK, Detections

# Boxes down to this share of the confidence keep an object's track going, and are not reported.
FAINT_SHARE = 0.4
# Each frame that has an object in view adds up to 1 to its evidence, or takes up to 1 away, by how far its score lies
# from the confidence. The full point comes at this share of the way to a score of 1.
CLEAR_MARGIN = 0.25
ENOUGH_EVIDENCE, LEAST_EVIDENCE = 3.0, -15.0
FRAMES_HELD = 12


class Tracked[Item](NamedTuple):
    item: Item
    found: Detections  # those above the confidence, with their `tracks`
    motion: np.ndarray  # the homography from the frame before to this one


def with_faint_boxes(settings: Settings) -> Settings:
    return replace(settings, confidence=FAINT_SHARE * settings.confidence)


class _Register:
    """The evidence for each remembered object, and the ids given so far, by the Associator's keys."""

    def __init__(self, confidence: float) -> None:
        self.confidence, self.new_ids = confidence, itertools.count(1)
        self.evidence: dict[int, float] = {}
        self.ids: dict[int, int] = {}

    def weigh(self, keys: np.ndarray, scores: np.ndarray, remembered: np.ndarray, in_view: np.ndarray) -> None:
        points = (scores - self.confidence) / max(1e-6, CLEAR_MARGIN * (1 - self.confidence))
        seen = dict(zip(keys.tolist(), points.clip(-1, 1).tolist(), strict=True))
        self.evidence = {
            key: max(LEAST_EVIDENCE, self.evidence.get(key, 0) + seen.get(key, -1 if is_in_view else 0))
            for key, is_in_view in zip(remembered.tolist(), in_view.tolist(), strict=True)
            if key not in self.ids
        }
        self.give_ids(ENOUGH_EVIDENCE)

    def give_ids(self, enough: float) -> None:
        for key, evidence in self.evidence.items():
            if evidence >= enough and key not in self.ids:
                self.ids[key] = next(self.new_ids)

    def with_ids[Item](self, frame: Tracked[Item], keys: np.ndarray) -> Tracked[Item]:
        ids = np.array([self.ids.get(key, NO_TRACK) for key in keys.tolist()], np.int64)
        return frame._replace(found=replace(frame.found, tracks=ids))


def track[Item](
    frames: Iterable[tuple[Item, np.ndarray, Detections]], confidence: float, step: int = 1
) -> Generator[Tracked[Item]]:
    """`frames` are every `step`-th of a video: any item, its RGB pixels, and its detections `with_faint_boxes`."""
    camera, associator, register = Camera(), Associator(step), _Register(confidence)
    held: deque[tuple[Tracked[Item], np.ndarray]] = deque()
    for item, pixels, found in frames:
        size, motion, is_clear = (pixels.shape[1], pixels.shape[0]), camera.motion_to(pixels), found.scores > confidence
        keys = associator.update(found, is_clear, motion, size)
        register.weigh(keys, found.scores, associator.objects.keys, associator.in_view(size))
        held.append((Tracked(item, found[is_clear], motion), keys[is_clear]))
        if len(held) > FRAMES_HELD:
            yield register.with_ids(*held.popleft())
    # A very short video can't give the usual evidence, so it is asked for its share.
    if len(held) < FRAMES_HELD:
        register.give_ids(ENOUGH_EVIDENCE * max(1e-6, len(held) - 1) / FRAMES_HELD)
    yield from itertools.starmap(register.with_ids, held)
