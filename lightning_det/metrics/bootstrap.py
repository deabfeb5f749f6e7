"""How far a difference in AP would move on other sequences of the same kind: a paired bootstrap.

Frames of one video are alike, so whole sequences are drawn, and both runs are scored on the same draws.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.special import stdtrit

from lightning_det.metrics.curves import envelope
from lightning_det.metrics.outcomes import FEWEST_SEQUENCES, Outcomes, effective_count

DRAWS = 1000
# A class's curve is read at this many confidences, so the cost of a draw doesn't grow with the detections.
CURVE_POINTS = 100


def _running_totals(weights: np.ndarray, sequences: np.ndarray, steps: np.ndarray, points: int) -> np.ndarray:
    """[draws, points]: how many of these detections each draw holds up to each point of the curve."""
    counts = coo_array((np.ones(len(steps), np.float32), (steps, sequences)), (points, weights.shape[1])).tocsr()
    return (counts @ weights.T).cumsum(0).T


def weighted_ap(outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
    """[draws, IoU thresholds], where `weights` [draws, sequences] says how often each sequence counts."""
    objects = weights @ outcomes.objects
    total = np.zeros((len(weights), len(outcomes.hits)))
    for label in np.flatnonzero(outcomes.objects.any(0)):
        rows = np.flatnonzero(outcomes.labels == label)
        hit_places = np.flatnonzero(outcomes.hits[:, rows].any(0))
        if not len(hit_places):
            continue
        # The curve rises only at hits, so its points are spread evenly over them, and it ends at the last.
        ends = hit_places[np.linspace(len(hit_places) - 1, 0, min(CURVE_POINTS, len(hit_places)), dtype=int)[::-1]]
        rows = rows[: ends[-1] + 1]
        steps, sequences = np.searchsorted(ends, np.arange(len(rows))), outcomes.sequences[rows]
        detections = _running_totals(weights, sequences, steps, len(ends)).clip(min=1)
        for threshold, hits in enumerate(outcomes.hits[:, rows]):
            found = _running_totals(weights, sequences[hits], steps[hits], len(ends))
            area = (envelope(found / detections) * np.diff(found, axis=1, prepend=np.float32(0))).sum(1)
            total[:, threshold] += area / objects[:, label].clip(min=1)
    # As in scoring, a class that a draw has no object of is left out of its mean.
    return total / np.count_nonzero(objects, 1).clip(min=1)[:, None]


def can_resample(outcomes: Outcomes) -> bool:
    return bool(outcomes.objects.any(1).sum() >= FEWEST_SEQUENCES)


def resampled_ap(outcomes: Outcomes) -> dict[str, np.ndarray]:
    """`ap50` and `ap` of each draw. The draws are the same for every run on these sequences, which pairs them."""
    count = len(outcomes.objects)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    by_threshold = weighted_ap(outcomes, weights.astype(np.float32))
    return {"ap50": by_threshold[:, 0], "ap": by_threshold.mean(1)}


def half_width(differences: np.ndarray, outcomes: Outcomes) -> float:
    """Of the 95% interval around an observed difference, from that difference in each draw.

    The draws' own percentiles are too narrow where sequences are few or a few hold most objects. So their standard
    deviation is widened as Student's t does, for the effective number of sequences.
    """
    # Every class weighs the same in AP, so a sequence that holds much of a rare one counts as large.
    shares = (outcomes.objects / outcomes.objects.sum(0).clip(min=1)).sum(1)
    count = max(2.0, effective_count(shares))
    return float(stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1)) * differences.std(ddof=1))
