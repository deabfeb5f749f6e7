"""The report's plots, as PNG bytes."""

from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np

from lightning_det.reports.charts import chart, short
from lightning_det.reports.comparison import Row

MOST_CLASSES = 20


def _colour(index: int) -> str:
    return f"C{index % 10}"


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _sd(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _legend(axes: Any, handles: Sequence[Any], rows: Sequence[Row]) -> None:
    axes.figure.legend(handles, [short(row.name, 40) for row in rows], loc="outside right upper")


def accuracy_against_cost(rows: Sequence[Row]) -> bytes:
    costs = {
        "GFLOPs": [row.first.cost["gflops"] for row in rows],
        "Parameters (M)": [row.first.cost["parameters"] / 1e6 for row in rows],
    }
    if any(row.latency_ms for row in rows):
        costs["Latency (ms)"] = [row.latency_ms or np.nan for row in rows]
    with chart(picture := BytesIO(), (12, 3.6), 1, len(costs)) as grid:
        for axes, (title, values) in zip(grid, costs.items(), strict=True):
            handles = []
            for index, (row, cost) in enumerate(zip(rows, values, strict=True)):
                scores = row.values("val", "coco", "ap50")
                handles.append(
                    axes.errorbar(
                        cost, _mean(scores), _sd(scores), fmt="os^Dv"[index // 10 % 5], color=_colour(index), capsize=3
                    )
                )
            axes.set(xlabel=title, ylabel="AP50 (%)")
        _legend(grid[0], handles, rows)
    return picture.getvalue()


def training_curves(rows: Sequence[Row]) -> bytes:
    panels = {"val/ap50": ("AP50 (%)", 100), "val/ap": ("AP (%)", 100), "train/loss": ("Training loss", 1)}
    with chart(picture := BytesIO(), (12, 3.6), 1, len(panels)) as grid:
        for axes, (key, (title, factor)) in zip(grid, panels.items(), strict=True):
            handles = []
            for index, row in enumerate(rows):
                by_epoch = defaultdict(list)
                for line in (line for run in row.runs for line in run.history if line.get(key)):
                    by_epoch[int(line["epoch"])].append(factor * float(line[key]))
                epochs = sorted(by_epoch)
                style = ("." if len(epochs) < 30 else "") + ("-", "--", ":")[index // 10 % 3]
                handles += axes.plot(
                    epochs, [np.mean(by_epoch[epoch]) for epoch in epochs], style, color=_colour(index)
                )
                lows, highs = ([pick(by_epoch[epoch]) for epoch in epochs] for pick in (min, max))
                axes.fill_between(epochs, lows, highs, color=_colour(index), alpha=0.15, linewidth=0)
            axes.set(xlabel="Epoch", ylabel=title)
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        _legend(grid[0], handles, rows)
    return picture.getvalue()


def per_class_bars(rows: Sequence[Row]) -> bytes:
    names = list(dict.fromkeys(name for row in rows for name in row.first.metrics["val"]["coco"]["per_class"]))[
        :MOST_CLASSES
    ]
    with chart(picture := BytesIO(), (12, 3.6)) as axes:
        width, handles = 0.85 / len(rows), []
        for index, row in enumerate(rows):
            scores = [row.values("val", "coco", "per_class", name, "ap50") for name in names]
            places = np.arange(len(names)) + (index + 0.5) * width - 0.425
            errors = [_sd(values) for values in scores] if len(row.runs) > 1 else None
            handles.append(
                axes.bar(places, [_mean(values) for values in scores], width, yerr=errors, color=_colour(index))
            )
        axes.set_xticks(range(len(names)), [short(name, 16) for name in names], rotation=20 * (len(names) > 8))
        axes.set(ylabel="AP50 (%)", ylim=(0, None))
        _legend(axes, handles, rows)
    return picture.getvalue()
