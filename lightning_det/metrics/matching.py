"""Detections set against the truth, once, for all the protocols and the error analysis."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_det.data.records import Split
from lightning_det.ops.boxes import array_iou
from lightning_det.structures import Detections

THRESHOLDS = np.linspace(0.5, 0.95, 10)
LOWEST_IOU = 0.1
DETECTIONS_A_CHUNK = 1024


def rank_within(groups: np.ndarray) -> np.ndarray:
    """For each item, how many items of its group come before it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _touching(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs of boxes that touch. Each strip of `first` along x is compared only with what reaches into it."""
    order = np.argsort(first[:, 0])
    for start in range(0, len(order), DETECTIONS_A_CHUNK):
        strip = order[start : start + DETECTIONS_A_CHUNK]
        a = first[strip].T[:, :, None]
        near = np.flatnonzero((second[:, 2] > a[0].min()) & (second[:, 0] < a[2].max()))
        b = np.ascontiguousarray(second[near].T)
        rows, columns = np.nonzero((a[0] < b[2]) & (a[2] > b[0]) & (a[1] < b[3]) & (a[3] > b[1]))
        yield strip[rows], near[columns]


class Comparison:
    """All detections of a split, best first, and each (detection, object) pair that overlaps by LOWEST_IOU or more.

    Pairs are sorted by detection, then by falling IoU, the later object first on a tie.
    """

    def __init__(self, split: Split, detections: Sequence[Detections], classes: int) -> None:
        self.split, self.classes = split, classes
        counts = [len(found) for found in detections]
        merged = Detections.concatenate(detections)
        order = np.argsort(-merged.scores, kind="stable")
        self.boxes = merged.boxes[order].astype(np.float64)
        self.scores, self.labels = merged.scores[order], merged.labels[order]
        self.images, self.file_order = np.repeat(np.arange(len(split)), counts)[order], order
        self.truth = split.boxes.astype(np.float64)

        pairs, rank, first = [np.zeros((2, 0), np.int64)], np.argsort(order), 0
        for index, found in enumerate(detections):
            start, truth = split.starts[index], self.truth[split.starts[index] : split.starts[index + 1]]
            for rows, columns in _touching(found.boxes, truth):
                pairs.append(np.stack([rank[first + rows], start + columns]))
            first += len(found)
        found_rows, truth_rows = np.concatenate(pairs, 1)
        ious = array_iou(self.boxes.take(found_rows, 0), self.truth.take(truth_rows, 0))
        kept = np.flatnonzero((ious >= LOWEST_IOU) & ~split.ignored[truth_rows])
        kept = kept[np.lexsort((-truth_rows[kept], -ious[kept], found_rows[kept]))]
        self.pair_detection, self.pair_object, self.pair_iou = found_rows[kept], truth_rows[kept], ious[kept]
        self.same_class = self.labels[self.pair_detection] == split.labels[self.pair_object]

    def object_counts(self, objects: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(
            self.split.labels[~self.split.ignored if objects is None else objects], minlength=self.classes
        )

    def greedy(self, usable_pairs: np.ndarray) -> np.ndarray:
        """Each detection's object, or -1: in order of score, each takes the free object of highest IoU."""
        matched = np.full(len(self.scores), -1)
        taken = np.zeros(len(self.truth), bool)
        found, objects = self.pair_detection[usable_pairs], self.pair_object[usable_pairs]
        while len(found):
            # A choice is final once no better detection could still want that object.
            strongest = np.full(len(taken), len(matched))
            np.minimum.at(strongest, objects, found)
            final = first_of_runs(found) & (strongest[objects] == found)
            matched[found[final]], taken[objects[final]] = objects[final], True
            still_open = (matched[found] < 0) & ~taken[objects]
            found, objects = found[still_open], objects[still_open]
        return matched


def first_of_runs(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=-1) != 0
