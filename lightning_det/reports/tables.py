"""A comparison's tables and notes, as text that every document format shares."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lightning_det.reports.comparison import Row
from lightning_det.reports.evaluation import COLUMNS

PAPER_COLUMNS = {key: COLUMNS[key] for key in ("precision", "recall", "ap50", "ap")}
FULL_VISDRONE = {"train": 6471, "val": 548}
MISSING = "n/a"


class Table(NamedTuple):
    title: str
    headings: list[str]
    cells: list[list[str]]


def spread(values: np.ndarray) -> str:
    if len(values) < 2:
        return f"{values[0]:.1f}" if len(values) else MISSING
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


def change_text(row: Row, *path: str) -> str:
    if (change := row.change(*path)) is None:
        return MISSING if row.baseline else "baseline"
    difference, margin = change
    return f"{difference:+.1f} " + (
        "(one seed)" if margin is None else f"[{difference - margin:+.1f}, {difference + margin:+.1f}]"
    )


def _number(value: float | None, decimals: int = 1) -> str:
    return MISSING if value is None else f"{value:.{decimals}f}"


def _accuracy(rows: Sequence[Row], split: str) -> Table:
    several = len({row.baseline.name for row in rows if row.baseline}) > 1
    cells = [
        [row.name, str(len(row.runs)), *(spread(row.values(split, "coco", key)) for key in COLUMNS)]
        + [change_text(row, split, "coco", key) for key in ("ap50", "ap")]
        + [row.baseline.name if row.baseline else ""] * several
        for row in rows
    ]
    headings = ["Model", "Seeds", *COLUMNS.values(), "AP50 change", "AP change", *["Against"] * several]
    return Table(f"Accuracy on {split}, coco protocol (%)", headings, cells)


def _cost(rows: Sequence[Row]) -> Table:
    headings = [
        "Model",
        "Input",
        "Parameters (M)",
        "GFLOPs",
        "GFLOPs without deformable",
        "Published GFLOPs",
        "Latency (ms)",
    ]
    cells = []
    for row in rows:
        cost, published = row.first.cost, row.first.sweep.get("published") or {}
        counts = [
            _number(value, 2) for value in (cost["parameters"] / 1e6, cost["gflops"], cost["gflops_without_deformable"])
        ]
        cells.append(
            [row.name, str(cost["image_size"]), *counts, _number(published.get("gflops")), _number(row.latency_ms)]
        )
    return Table("Cost of one square image", headings, cells)


def papers_of(rows: Sequence[Row]) -> list[dict[str, Any]]:
    papers = {row.first.sweep["name"]: row.first.sweep["paper"] for row in rows if row.first.sweep.get("paper")}
    return [{**paper, "sweep": name} for name, paper in papers.items()]


def _beside_paper(rows: Sequence[Row], paper: dict[str, Any]) -> Table:
    own = [row for row in rows if row.first.sweep.get("name") == paper["sweep"]]
    split = paper["split"] if all(paper["split"] in run.metrics for row in own for run in row.runs) else "val"
    headings = [f"{title} ours ({split})" for title in PAPER_COLUMNS.values()]
    headings += [f"{title} published ({paper['split']})" for title in PAPER_COLUMNS.values()]
    lines = [
        (row.name, [spread(row.values(split, "yolov5", key)) for key in PAPER_COLUMNS], row.first.sweep["published"])
        for row in own
    ]
    lines += [
        (f"{item['name']} (published only)", [MISSING] * len(PAPER_COLUMNS), item)
        for item in paper.get("published_only", [])
    ]
    cells = [
        [name, *ours, *(_number((theirs or {}).get(key)) for key in PAPER_COLUMNS)] for name, ours, theirs in lines
    ]
    return Table(f"Beside {paper['title']}, yolov5 protocol (%)", ["Model", *headings], cells)


def tables_of(rows: Sequence[Row]) -> list[Table]:
    splits = [split for split in ("val", "test") if any(split in row.first.metrics for row in rows)]
    return [
        *(_accuracy(rows, split) for split in splits),
        _cost(rows),
        *(_beside_paper(rows, paper) for paper in papers_of(rows)),
    ]


def _departures(row: Row) -> list[str]:
    """How a paper's row was run otherwise than as its sweep file has it."""
    data, changes = row.first.record["data"], row.first.sweep["differences"]
    found = [] if data["format"] == "visdrone" else [f"the data is not VisDrone but {data['format']}"]
    found += [
        f"{data[split]} {split} images instead of {count}"
        for split, count in FULL_VISDRONE.items()
        if data[split] != count
    ]
    if (ranks := row.first.record["ranks"]) > 1:
        found.append(f"{ranks} devices instead of 1")
    told = (
        "sizing.least_crop",
        "sizing.crop",
        "spot_checks.count",
        "data.format",
        "data.train_images",
        "data.val_images",
        "model.width",
        "model.depth",
    )
    changes = {
        key: change for key, change in changes.items() if key not in told and not key.endswith((".width", ".depth"))
    }
    # Another recipe changes whole sections, and listing their every value would bury the rest.
    sections = Counter(key.partition(".")[0] for key in changes)
    rewritten = [name for name in ("optimizer", "schedule", "augment") if sections[name] > 2]
    for key, change in changes.items():
        if key.partition(".")[0] not in rewritten:
            found.append(f"{key}={json.dumps(change['ours'])} instead of {json.dumps(change['row'])}")
    return found + [f"other {name} settings" for name in rewritten]


def notes_of(rows: Sequence[Row], latency_hardware: str | None) -> list[str]:
    notes = []
    departures = dict.fromkeys(text for row in rows if row.first.sweep.get("paper") for text in _departures(row))
    if departures:
        notes.append(
            f"These runs differ from the paper's, so the figures are not comparable with it: {'; '.join(departures)}."
        )
    if len({row.first.record["data"]["fingerprint"] for row in rows}) > 1:
        notes.append("The rows were not all trained and scored on the same data.")
    if any(len(row.runs) == 1 for row in rows):
        notes.append(
            "A change marked 'one seed' has no measure of noise, and may be nothing else. Repeat it with seed=0,1,2."
        )
    if any(len(row.runs) > 1 for row in rows):
        notes.append(
            "Figures are mean ± sd over seeds. A change has its 95% Welch interval; one that spans 0 shows no effect."
        )
    setups = dict.fromkeys(
        f"{record['data']['format']}, {record['data']['train']} train and {record['data']['val']} val images, "
        f"{record['config']['optimizer']['name']}, {record['precision']} on {record['hardware']}"
        for record in (row.first.record for row in rows)
    )
    steps = [run.record["steps"] for row in rows for run in row.runs]
    length = str(min(steps)) if min(steps) == max(steps) else f"{min(steps)} to {max(steps)}"
    notes.append(f"Trained for {length} batches: {'; '.join(setups)}. Each run's best checkpoint on val is scored.")
    if latency_hardware:
        notes.append(
            f"Latency is the median of the network alone at batch 1, measured for this report on {latency_hardware}."
        )
    return notes


def flat_figures(row: Row) -> dict[str, Any]:
    """Everything about a row as plain numbers, for report.csv."""
    flat = {"name": row.name, "seeds": len(row.runs), **row.first.cost, "latency_ms": row.latency_ms}
    flat["baseline"] = (row.baseline or row).name
    for split, metrics in row.first.metrics.items():
        for protocol in ("coco", "yolov5", "visdrone"):
            for key in (key for key in COLUMNS if key in metrics.get(protocol, {})):
                values, change, name = (
                    row.values(split, protocol, key),
                    row.change(split, protocol, key),
                    f"{split}_{protocol}_{key}",
                )
                flat[name] = values.mean() if len(values) else None
                flat[f"{name}_sd"] = values.std(ddof=1) if len(values) > 1 else None
                if key in ("ap50", "ap"):
                    flat[f"{name}_change"], flat[f"{name}_change_margin"] = change or (None, None)
    return flat | {f"published_{key}": value for key, value in (row.first.sweep.get("published") or {}).items()}
