"""AP in AI-TOD's size classes, which divide `coco`'s small objects."""

from lightning_det.metrics.coco import precision_table, within_cap
from lightning_det.metrics.curves import mean_or_none
from lightning_det.metrics.matching import Comparison

# The side of a square of the box's area, in the original image's pixels.
SIDES = {"ap_very_tiny": (2, 8), "ap_tiny": (8, 16), "ap_small": (16, 32)}


def score_tiny(comparison: Comparison, cap: int) -> dict[str, float | None]:
    """`coco`'s AP for each size class."""
    areas = {name: [low**2, high**2] for name, (low, high) in SIDES.items()}
    table = precision_table(comparison, within_cap(comparison, cap), cap, areas)
    return {name: mean_or_none(table[..., index]) for index, name in enumerate(SIDES)}
