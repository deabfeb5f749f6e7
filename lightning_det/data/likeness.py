"""Which images show the same thing, whatever their size, brightness, flips and quarter turns."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lightning_det.data.images import read_small_grey

SIDE, FREQUENCIES = 32, 12
NEAR_COPY = 0.98
NEIGHBOURS = 8
CELLS_A_CHUNK = 2**23


def signature(path: Path) -> np.ndarray:
    """The picture's coarse pattern, as a unit vector whose product with another's is their correlation."""
    small = cv2.resize(read_small_grey(path), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    waves = cv2.dct(small.astype(np.float32))[:FREQUENCIES, :FREQUENCIES]
    # Unweighted, the slowest waves would decide, and any two pictures with a bright top would be alike.
    waves *= np.hypot(*np.indices(waves.shape, np.float32))
    length = np.linalg.norm(waves)
    return waves / length if length > 1 else np.zeros_like(waves)


def _orientations(signatures: np.ndarray) -> list[np.ndarray]:
    """A flip changes the sign of every other wave, and a turn also swaps the axes."""
    flip = (-1) ** np.arange(FREQUENCIES, dtype=np.float32)
    flipped = [signatures, signatures * flip, signatures * flip[:, None], signatures * flip * flip[:, None]]
    return [each.reshape(len(signatures), -1) for one in flipped for each in (one, one.swapaxes(1, 2))]


def alike_pairs(signatures: Sequence[np.ndarray], lowest: float) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of indices and their correlations: for each image, the earlier ones that are most like it."""
    stacked = np.stack(signatures)
    flat, step = stacked.reshape(len(stacked), -1), max(1, CELLS_A_CHUNK // len(stacked))
    pairs, correlations = [np.zeros((0, 2), np.int64)], [np.zeros(0, np.float32)]
    for start in range(0, len(stacked), step):
        earlier = flat[: start + step].T
        first, *others = _orientations(stacked[start : start + step])
        table = first @ earlier
        for turned in others:
            np.maximum(table, turned @ earlier, out=table)
        for index, row in enumerate(table, start):
            near = np.flatnonzero(row[:index] >= lowest)
            near = near[np.argsort(-row[near], kind="stable")[:NEIGHBOURS]]
            pairs.append(np.c_[np.full(len(near), index), near])
            correlations.append(row[near])
    return np.concatenate(pairs), np.concatenate(correlations)


def same_picture(first: Path, second: Path) -> bool:
    """The same way up, so that one's labels fit the other."""
    ours, theirs = signature(first), signature(second)
    return bool((ours * theirs).sum() >= NEAR_COPY or not (ours.any() or theirs.any()))
