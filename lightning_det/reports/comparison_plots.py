"""The report's plots, at the width of a paper's page."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_det.reports.charts import chart, short
from lightning_det.reports.comparison import Row

PRINT_FORMATS = ("pdf", "svg")
PAGE_INCHES, PANEL_INCHES, LEGEND_LINE_INCHES = 7.5, 2.5, 0.2
LEGEND_CHARACTERS = 100
MOST_CLASSES = 20
# An axis that fits the data would make any difference look large.
LEAST_AP_SPAN = 5.0


def _colour(index: int) -> str:
    return f"C{index % 10}"


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _sd(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _costs(rows: Sequence[Row]) -> dict[str, list[float]]:
    costs = {
        "GFLOPs": [row.first.cost["gflops"] for row in rows],
        "Parameters (M)": [row.first.cost["parameters"] / 1e6 for row in rows],
    }
    if any(row.latency for row in rows):
        costs["Latency (ms)"] = [row.latency.median if row.latency else np.nan for row in rows]
    return costs


def _accuracy_against_cost(figure: Any, rows: Sequence[Row]) -> list[Any]:
    costs = _costs(rows)
    grid = figure.subplots(1, len(costs), sharey=True)
    for axes, (title, values) in zip(grid, costs.items(), strict=True):
        handles = []
        for index, (row, cost) in enumerate(zip(rows, values, strict=True)):
            scores, quartiles = row.values("val", "coco", "ap50"), None
            if row.latency and title == "Latency (ms)":
                quartiles = [[cost - row.latency.low], [row.latency.high - cost]]
            style = {"fmt": "os^DvP*"[index % 7], "color": _colour(index), "markersize": 5, "elinewidth": 1}
            handles.append(axes.errorbar(cost, _mean(scores), _sd(scores), quartiles, **style)[0])
        axes.set(xlabel=title, xlim=(0, max(1.1 * np.nanmax(values), axes.get_xlim()[1])))
    low, high = grid[0].get_ylim()
    span = max(LEAST_AP_SPAN, 1.1 * (high - low))
    bottom = max(0, (low + high - span) / 2)
    grid[0].set(ylabel="AP50 (%)", ylim=(bottom, bottom + span))
    return handles


def _training_curves(figure: Any, rows: Sequence[Row]) -> list[Any]:
    panels = {"val/ap50": ("AP50 (%)", 100), "val/ap": ("AP (%)", 100), "train/loss": ("Training loss", 1)}
    for axes, (key, (title, factor)) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        handles = []
        for index, row in enumerate(rows):
            by_epoch = defaultdict(list)
            for line in (line for run in row.runs for line in run.history if line.get(key)):
                by_epoch[int(line["epoch"])].append(factor * float(line[key]))
            epochs = sorted(by_epoch)
            style = ("." if len(epochs) < 30 else "") + ("-", "--", ":")[index // 10 % 3]
            handles += axes.plot(epochs, [np.mean(by_epoch[epoch]) for epoch in epochs], style, color=_colour(index))
            lows, highs = ([pick(by_epoch[epoch]) for epoch in epochs] for pick in (min, max))
            axes.fill_between(epochs, lows, highs, color=_colour(index), alpha=0.15, linewidth=0)
        axes.set(xlabel="Epoch", ylabel=title, ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return handles


def _per_class_bars(figure: Any, rows: Sequence[Row]) -> list[Any]:
    every_name = dict.fromkeys(name for row in rows for name in row.first.metrics["val"]["coco"]["per_class"])
    names, axes = list(every_name)[:MOST_CLASSES], figure.subplots()
    width, handles = 0.85 / len(rows), []
    for index, row in enumerate(rows):
        scores = [row.values("val", "coco", "per_class", name, "ap50") for name in names]
        places = np.arange(len(names)) + (index + 0.5) * width - 0.425
        style = {"color": _colour(index), "hatch": ("", "//", "..")[index // 10 % 3], "error_kw": {"linewidth": 0.7}}
        errors = [_sd(values) for values in scores] if len(row.runs) > 1 else None
        handles.append(axes.bar(places, [_mean(values) for values in scores], width, yerr=errors, **style))
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if len(names) > 6 else {}
    axes.set_xticks(range(len(names)), [short(name, 16) for name in names], **slant)
    axes.set(ylabel="AP50 (%)", ylim=(0, None))
    axes.grid(False, axis="x")
    return handles


class Plot(NamedTuple):
    name: str
    title: str
    draw: Callable[[Any, Sequence[Row]], list[Any]]  # fills a figure, and gives each row's mark for the legend

    def file(self, suffix: str) -> str:
        return f"report_figures/{self.name}.{suffix}"

    def save(self, rows: Sequence[Row], folder: Path) -> bytes:
        """Writes the files for print below `folder`, and gives a PNG."""
        names = [short(row.name, 40) for row in rows]
        across = min(len(names), LEGEND_CHARACTERS // (max(map(len, names)) + 6))
        size = PAGE_INCHES, PANEL_INCHES + LEGEND_LINE_INCHES * -(-len(names) // across)
        copies = [folder / self.file(suffix) for suffix in PRINT_FORMATS]
        with chart(picture := BytesIO(), size, copies=copies, dpi=200) as axes:
            figure = axes.figure
            axes.remove()
            figure.legend(self.draw(figure, rows), names, loc="outside lower center", ncols=across)
        return picture.getvalue()


PLOTS = (
    Plot("accuracy_against_cost", "AP50 on val (coco protocol) against cost", _accuracy_against_cost),
    Plot("training_curves", "Training curves: mean and range over seeds", _training_curves),
    Plot("classes", "AP50 by class on val (coco protocol)", _per_class_bars),
)
