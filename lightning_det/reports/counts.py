"""The counting error of an evaluation, as figures and as a table."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lightning_det.inference.labels import one_label_each, riders_and_mounts
from lightning_det.inference.settings import PREDICT_CONFIDENCE, Settings
from lightning_det.metrics.counting import score_counts
from lightning_det.metrics.scoring import Evaluation

# Each figure's heading and format.
COLUMNS = {
    "objects": ("objects", "d"),
    "counted": ("counted", "d"),
    "bias": ("bias", "+.0%"),
    "mean_absolute_error": ("error an image", ".1f"),
    "unbiased_confidence": ("unbiased at", ".3f"),
    "unbiased_mean_absolute_error": ("error there", ".1f"),
}


def counting_figures(evaluation: Evaluation) -> dict[str, Any]:
    """Of what `predict` would count, which gives an object one label where scoring allows several."""
    riders, mounts = riders_and_mounts(evaluation.class_names)
    # No network runs here, so its sizes play no part.
    settings = Settings(image_size=1, stride=1, riders=riders, mounts=mounts)
    counted = [found[one_label_each(found, settings)] for found in evaluation.detections]
    return score_counts(evaluation.comparison.split, counted, evaluation.class_names, PREDICT_CONFIDENCE)


def print_counting(counts: dict[str, Any]) -> None:
    table = Table("class", title=f"Counts at confidence {counts['confidence']}", box=None)
    for heading, _ in COLUMNS.values():
        table.add_column(heading, justify="right")
    for name, row in [("all", counts), *counts["per_class"].items()]:
        cells = ("-" if row[key] is None else format(row[key], style) for key, (_, style) in COLUMNS.items())
        table.add_row(Text(name), *cells)
    Console().print(table)
