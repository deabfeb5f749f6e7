"""Choosing anchors: pinned ones scaled to the input size, or a fit to the training boxes."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_det.errors import UserError
from lightning_det.settings.data import AnchorSettings

log = logging.getLogger(__name__)
MAX_RATIO = 4.0
GOOD_RECALL = 0.98
SAMPLE, RESTARTS = 20_000, 5


def _best_fit(log_sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """For each box, the worse side's ratio (at most 1) to its best anchor."""
    log_anchors = np.log(anchors).astype(log_sizes.dtype)
    gaps = np.maximum(np.abs(log_sizes[:, 0] - log_anchors[:, :1]), np.abs(log_sizes[:, 1] - log_anchors[:, 1:]))
    return np.exp(-gaps.min(0))


def best_possible_recall(sizes: np.ndarray, anchors: Any) -> float:
    """The share of boxes that some anchor can match."""
    return float((_best_fit(np.log(sizes), np.reshape(anchors, (-1, 2))) > 1 / MAX_RATIO).mean())


def _kmeans(points: np.ndarray, count: int, spread_start: bool, rng: np.random.Generator) -> np.ndarray:
    def distances(centres: np.ndarray) -> np.ndarray:
        return np.square(points[:, 0] - centres[:, :1]) + np.square(points[:, 1] - centres[:, 1:])

    centres = points[rng.choice(len(points), 1 if spread_start else count, replace=len(points) < count)]
    while len(centres) < count:
        odds = distances(centres).min(0).astype(np.float64) + 1e-12
        centres = np.vstack([centres, points[rng.choice(len(points), p=odds / odds.sum())]])
    for _ in range(30):
        nearest = distances(centres).argmin(0)
        members = np.bincount(nearest, minlength=count)[:, None]
        sums = np.stack([np.bincount(nearest, side, count) for side in points.T], 1)
        centres = np.where(members, sums / members.clip(min=1), centres).astype(points.dtype)
    return centres


def fit_anchors(sizes: np.ndarray, count: int, method: str = "kmeans++", generations: int = 1000) -> np.ndarray:
    """Clusters of log size, as matching goes by ratio, then random mutations kept when they fit better.

    The seed is fixed, so that runs that differ in seed share their anchors.
    """
    rng = np.random.default_rng(0)
    points = np.log(rng.permutation(sizes)[:SAMPLE].clip(min=1)).astype(np.float32)

    def fitness(candidate: np.ndarray) -> float:
        fit = _best_fit(points, candidate)
        return float((fit * (fit > 1 / MAX_RATIO)).mean())

    anchors = max(
        (np.exp(_kmeans(points, count, method == "kmeans++", rng), dtype=np.float64) for _ in range(RESTARTS)),
        key=fitness,
    )
    best = fitness(anchors)
    for _ in range(generations):
        mutant = anchors * np.exp(rng.normal(0, 0.1 * rng.random(), anchors.shape) * (rng.random(anchors.shape) < 0.3))
        if (score := fitness(mutant)) > best:
            anchors, best = mutant, score
    return anchors[np.argsort(anchors.prod(1))]


def choose_anchors(
    settings: AnchorSettings, levels: Sequence[int], image_size: int, sizes: np.ndarray | None, is_visdrone: bool
) -> list[Any]:
    """[levels][anchors][2] in input pixels. Without `sizes`, anchors that need a fit are placeholders."""
    pinned = [(settings.sizes or {}).get(f"p{level}") for level in levels]
    if settings.fit != "always" and all(pinned):
        try:
            anchors = np.array(pinned, np.float64) * image_size / settings.at_size
        except ValueError, TypeError:
            anchors = np.zeros(0)
        if anchors.ndim != 3 or anchors.shape[2] != 2 or not (anchors > 0).all():
            raise UserError("anchors.sizes needs the same number of positive [width, height] pairs for each level.")
    elif settings.fit == "never":
        raise UserError(
            f"anchors.sizes has no anchors for some of the levels {list(levels)}. Add them, or use anchors.fit=auto."
        )
    else:
        anchors = np.array([[[2.0**level] * 2] * settings.per_level for level in levels])
        pinned = []
    if sizes is None:
        return anchors.tolist()
    recall = best_possible_recall(sizes, anchors)
    if not pinned or (settings.fit == "auto" and not is_visdrone and recall < GOOD_RECALL):
        fitted = fit_anchors(sizes, anchors.size // 2, settings.method, settings.generations).round(2)
        if not pinned or best_possible_recall(sizes, fitted) > recall:
            anchors, recall = fitted.reshape(anchors.shape), best_possible_recall(sizes, fitted)
            log.info("Fitted anchors to the training boxes: %s", anchors.round(1).tolist())
    log.info("Best possible recall of the anchors: %.3f", recall)
    return anchors.tolist()
