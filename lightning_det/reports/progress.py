"""A run's history as metrics.csv and curves, and a picture of what it trains on."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_det.data.images import write_image
from lightning_det.files import replacing
from lightning_det.reports.charts import chart
from lightning_det.reports.drawing import as_detections, panel, sheet
from lightning_det.structures import Targets


def write_history(history: Sequence[dict[str, Any]], path: Path) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in history for key in row)))
        writer.writeheader()
        writer.writerows(history)


def _logged_steps(logs: Path) -> list[dict[str, float]]:
    """The rows of all parts of a run. Where a resumed part repeats the steps of a killed one, the later counts."""
    steps: list[dict[str, float]] = []
    for file in sorted(logs.glob("version_*/metrics.csv"), key=lambda file: int(file.parent.name.split("_")[1])):
        with file.open(newline="", errors="replace") as lines:
            # A kill can cut the last line short.
            whole = [row for row in csv.DictReader(lines) if row.get("epoch") and None not in (*row, *row.values())]
        rows = [{key: float(value) for key, value in row.items() if value} for row in whole]
        if rows:
            steps = [row for row in steps if row["epoch"] < rows[0]["epoch"]] + rows
    return steps


def _curve(rows: Sequence[dict[str, Any]], key: str) -> tuple[list[float], list[float]]:
    points = [row for row in rows if row.get(key) is not None]
    return [row["epoch"] for row in points], [row[key] for row in points]


def plot_curves(history: Sequence[dict[str, Any]], logs: Path, path: Path) -> None:
    """From the step log, and from the history's epochs for the part of a run that has no such log."""
    steps = _logged_steps(logs)
    first_logged = steps[0]["epoch"] if steps else math.inf
    earlier = [row for row in history if row["epoch"] < first_logged]
    losses = [key for key in history[0] if key.startswith("train/") and key != "train/loss"]
    charts = {key: [key] for key in losses} | {
        "learning rate": ["lr"],
        "AP (coco)": ["val/ap50", "val/ap", "val/ap_small", "val_subset/ap50", "val_subset/ap"],
        "precision and recall (coco)": ["val/precision", "val/recall"],
    }
    with chart(path, (11, 6), 2, math.ceil(len(charts) / 2)) as grid:
        for axes, (title, keys) in zip(grid, charts.items(), strict=False):
            for key in keys:
                epochs, values = _curve([*earlier, *steps], key)
                if key in losses:
                    axes.plot(epochs, values, linewidth=0.8, alpha=0.5, label="a batch")
                    means = _curve([*earlier, *steps], key.replace("train/", "train_epoch/", 1))
                    axes.plot(*means, ".-", label="mean of the epoch")
                elif values:
                    axes.plot(epochs, values, "-" if key == "lr" else ".-", label=key)
            axes.set(title=title, xlabel="epoch")
            axes.set_xlim(left=0)
            if len(axes.lines) > 1:
                axes.legend()


def draw_batch(images: Any, targets: Targets, class_names: Sequence[str], path: Path) -> None:
    panels = []
    for index, image in enumerate(images[:8].permute(0, 2, 3, 1).cpu().numpy()):
        own = targets.images == index
        truth = as_detections(targets.boxes[own].numpy(), targets.labels[own].numpy(), class_names)
        panels.append(panel(image, truth, f"{len(truth)} objects", min(640, 3 * len(image)), scores=False))
    write_image(path, sheet(panels, 4))
