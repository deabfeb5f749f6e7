"""A run's history as metrics.csv and curves, and a picture of what it trains on."""

import csv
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


def plot_curves(history: Sequence[dict[str, Any]], path: Path) -> None:
    losses = [key for key in history[0] if key.startswith("train/") and key != "train/loss"]
    charts = {key: [key] for key in losses} | {
        "learning rate": ["lr"],
        "AP (coco)": ["val/ap50", "val/ap", "val/ap_small"],
        "precision and recall (coco)": ["val/precision", "val/recall"],
    }
    with chart(path, (11, 6), 2, -(-len(charts) // 2)) as grid:
        for axes, (title, keys) in zip(grid, charts.items(), strict=False):
            for key in keys:
                rows = [row for row in history if row.get(key) is not None]
                axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", label=key)
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.get_major_locator().set_params(integer=True)
            if len(keys) > 1:
                axes.legend()


def draw_batch(images: Any, targets: Targets, class_names: Sequence[str], path: Path) -> None:
    panels = []
    for index, image in enumerate(images[:8].permute(0, 2, 3, 1).cpu().numpy()):
        own = targets.images == index
        truth = as_detections(targets.boxes[own].numpy(), targets.labels[own].numpy(), class_names)
        panels.append(panel(image, truth, f"{len(truth)} objects", min(640, 3 * len(image)), scores=False))
    write_image(path, sheet(panels, 4))
