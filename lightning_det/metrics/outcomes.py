"""What each detection came to, by sequence: all that is needed to score a resampled split without its images."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_det.data.naming import natural_order, originals_of, sequence_of
from lightning_det.files import replacing
from lightning_det.metrics.coco import in_crowds, within_cap
from lightning_det.metrics.matching import THRESHOLDS, Comparison

OUTCOMES_FILE = "outcomes.npz"
FEWEST_SEQUENCES = 5
STRETCHES = 20


def effective_count(sizes: np.ndarray) -> float:
    """How many groups of equal size would give a mean as steady as groups of these sizes do (Kish's formula)."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def sequences_of(names: list[str]) -> tuple[np.ndarray, bool]:
    """Each image's sequence, and whether the names told it.

    Where they show too few, as numbered frames do, stretches of images that are adjacent by name stand in.
    """
    originals = originals_of(names)
    named = np.unique([sequence_of(original) for original in originals], return_inverse=True)[1]
    if effective_count(np.bincount(named)) >= FEWEST_SEQUENCES:
        return named, True
    in_order = sorted(dict.fromkeys(originals), key=natural_order)
    count = min(STRETCHES, len(in_order))
    stretch = {original: place * count // len(in_order) for place, original in enumerate(in_order)}
    return np.array([stretch[original] for original in originals]), False


@dataclass
class Outcomes:
    """Under the `coco` protocol. Detections are in order of falling score."""

    truth_digest: str  # equal for two runs that were scored on the same images and boxes
    named_sequences: bool
    objects: np.ndarray  # [sequences, classes]
    sequences: np.ndarray  # [detections]
    labels: np.ndarray  # [detections]
    hits: np.ndarray  # [IoU thresholds, detections]

    @classmethod
    def of(cls, comparison: Comparison, cap: int) -> Self:
        split, used = comparison.split, within_cap(comparison, cap)
        names = [image.name for image in split]
        sequences, named = sequences_of(names)
        pairs = comparison.same_class & used[comparison.pair_detection]
        hits = np.stack([comparison.greedy(pairs & (comparison.pair_iou >= iou)) >= 0 for iou in THRESHOLDS])
        used &= hits[0] | ~in_crowds(comparison)
        objects = np.zeros((sequences.max() + 1, comparison.classes), np.int64)
        np.add.at(objects, (sequences[split.image_of_row[~split.ignored]], split.labels[~split.ignored]), 1)
        digest = hashlib.sha256(ascii(names).encode() + split.boxes[~split.ignored].tobytes()).hexdigest()
        columns = sequences[comparison.images[used]], comparison.labels[used]
        sequence_column, labels = (column.astype(np.min_scalar_type(column.max(initial=0))) for column in columns)
        return cls(digest, named, objects, sequence_column, labels, hits[:, used])

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = vars(self) | {"hits": np.packbits(self.hits, 1)}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file, np.load(file) as stored:
            labels = stored["labels"]
            hits = np.unpackbits(stored["hits"], 1, len(labels)).astype(bool)
            digest, named = str(stored["truth_digest"]), bool(stored["named_sequences"])
            return cls(digest, named, stored["objects"], stored["sequences"], labels, hits)
