"""How many objects of each class an image or a video shows."""

from collections import defaultdict

import numpy as np

from lightning_det.structures import NO_TRACK, Detections


class Tally:
    """Give `add` an image's detections, or those of each frame of one video.

    With tracks, each id counts once, as the class that it scored most for. Without them, frames show the same objects
    again and again, so the fullest frame stands for all.
    """

    def __init__(self, classes: int) -> None:
        self.frames, self.is_tracked, self.fullest = 0, False, np.zeros(classes, np.int64)
        self.votes: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, found: Detections) -> None:
        self.frames += 1
        if found.tracks is not None:
            self.is_tracked = True
            for track, label, score in zip(
                found.tracks.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True
            ):
                if track != NO_TRACK:
                    self.votes[track][label] += score
        elif len(found) > self.fullest.sum():
            self.fullest = np.bincount(found.labels, minlength=len(self.fullest))

    def counts(self) -> np.ndarray:
        """By label."""
        if not self.is_tracked:
            return self.fullest
        labels = [max(votes, key=votes.__getitem__) for votes in self.votes.values()]
        return np.bincount(np.array(labels, np.int64), minlength=len(self.fullest))
