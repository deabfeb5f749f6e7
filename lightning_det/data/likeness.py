"""Which images show the same thing: copies of any size, brightness, flip or quarter turn, and overlapping views."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from lightning_det.data.images import read_small_grey

SIDE = 64
# Only this many waves across a picture count. Finer ones don't survive a small zoom or a new compression.
FREQUENCIES = 12
NEAR_COPY = 0.98
# In VisDrone and HIT-UAV, few images of different sequences reach this correlation, or this peak at their best shift.
SIMILAR, OVERLAPPING = 0.7, 0.3
NEIGHBOURS = 6
CELLS_A_CHUNK = 2**22
NO_PAIRS = np.zeros((0, 2), np.int64)


def thumbnail(path: Path) -> np.ndarray:
    return cv2.resize(read_small_grey(path), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _chunks(count: int, cells_each: int) -> Iterator[slice]:
    step = max(1, CELLS_A_CHUNK // cells_each)
    return (slice(start, start + step) for start in range(0, count, step))


def _pattern(picture: np.ndarray) -> np.ndarray:
    """A unit vector whose product with another picture's is their correlation, or zeros for a blank one."""
    waves = cv2.dct(picture.astype(np.float32))[:FREQUENCIES, :FREQUENCIES]
    # Unweighted, the slowest waves would decide, and any two pictures with a bright top would be alike.
    waves = waves * np.hypot(*np.indices(waves.shape, np.float32))
    length = np.linalg.norm(waves)
    return waves / length if length > 1 else np.zeros_like(waves)


def _orientations(patterns: np.ndarray) -> list[np.ndarray]:
    """A flip changes the sign of every other wave, and a turn also swaps the axes."""
    flip = (-1) ** np.arange(FREQUENCIES, dtype=np.float32)
    flipped = [patterns, patterns * flip, patterns * flip[:, None], patterns * flip * flip[:, None]]
    return [each.reshape(len(patterns), -1) for one in flipped for each in (one, one.swapaxes(1, 2))]


def _best_earlier(table: np.ndarray, start: int, lowest: float) -> tuple[np.ndarray, np.ndarray]:
    """Pairs and their values. The rows of `table` are the images from `start` on, and its columns those from 0."""
    table[:, start:][np.triu_indices(len(table))] = -np.inf
    columns = np.argpartition(table, -min(NEIGHBOURS, table.shape[1]), 1)[:, -NEIGHBOURS:]
    values = np.take_along_axis(table, columns, 1)
    rows, places = np.nonzero(values >= lowest)
    return np.c_[rows + start, columns[rows, places]], values[rows, places]


def alike_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of indices that are at least SIMILAR, and their correlations."""
    patterns = np.stack([_pattern(picture) for picture in thumbnails])
    flat, found = patterns.reshape(len(patterns), -1), []
    for rows in _chunks(len(patterns), len(patterns)):
        first, *others = _orientations(patterns[rows])
        table = first @ flat[: rows.stop].T
        for turned in others:
            np.maximum(table, turned @ flat[: rows.stop].T, out=table)
        found.append(_best_earlier(table, rows.start, SIMILAR))
    pairs, correlations = zip(*found, strict=True)
    return np.concatenate(pairs), np.concatenate(correlations)


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """[images, 2 * FREQUENCIES + 1, FREQUENCIES + 1]. The edges fade, or they would be every picture's main feature."""
    edge = np.sin(np.minimum(np.minimum(np.arange(SIDE), np.arange(SIDE)[::-1]) / (SIDE / 5), 1) * np.pi / 2) ** 2
    pixels = (thumbnails - thumbnails.mean((1, 2), keepdims=True)) * np.outer(edge, edge)
    return np.fft.rfft2(pixels.astype(np.float32))[:, np.arange(-FREQUENCIES, FREQUENCIES + 1), : FREQUENCIES + 1]


def _shifted_candidates(spectra: np.ndarray) -> np.ndarray:
    """A shift leaves the waves' strengths as they are, so those tell which pairs are worth the dearer test."""
    strengths = np.sqrt(np.abs(spectra)).reshape(len(spectra), -1) + 1e-3
    strengths /= strengths.mean(1, keepdims=True)
    strengths = strengths / strengths.mean(0) - 1
    strengths /= np.linalg.norm(strengths, axis=1, keepdims=True) + 1e-6
    chunks = _chunks(len(strengths), len(strengths))
    return np.concatenate(
        [_best_earlier(strengths[rows] @ strengths[: rows.stop].T, rows.start, -1)[0] for rows in chunks]
    )


def _peaks(products: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(products), SIDE, SIDE // 2 + 1), np.complex64)
    padded[:, np.arange(-FREQUENCIES, FREQUENCIES + 1), : FREQUENCIES + 1] = products
    return np.fft.irfft2(padded).max((1, 2)) * SIDE**2 / (2 * FREQUENCIES + 1) ** 2


def overlapping_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """The pairs of which one is the other shifted by up to about a third, by phase correlation."""
    spectra = np.concatenate([_spectra(thumbnails[rows]) for rows in _chunks(len(thumbnails), SIDE**2)])
    candidates, phases = _shifted_candidates(spectra), spectra / (np.abs(spectra) + 1e-3)
    chunks = (candidates[rows] for rows in _chunks(len(candidates), SIDE**2))
    confirmed = (pairs[_peaks(phases[pairs[:, 0]] * phases[pairs[:, 1]].conj()) >= OVERLAPPING] for pairs in chunks)
    return np.concatenate([NO_PAIRS, *confirmed])


def same_picture(first: Path, second: Path) -> bool:
    """The same way up, so that one's labels fit the other."""
    ours, theirs = _pattern(thumbnail(first)), _pattern(thumbnail(second))
    return bool((ours * theirs).sum() >= NEAR_COPY or not (ours.any() or theirs.any()))
