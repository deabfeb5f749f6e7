"""A comparison as report.csv: every figure of a row as a plain number."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from lightning_det.files import spreadsheet_text
from lightning_det.metrics.tiny import SIDES
from lightning_det.reports.comparison import Row
from lightning_det.reports.evaluation import COLUMNS


def _scores(row: Row, split: str, protocol: str, key: str) -> dict[str, Any]:
    values, name = row.values(split, protocol, key), f"{split}_{protocol}_{key}"
    flat = {name: values.mean() if len(values) else None, f"{name}_sd": values.std(ddof=1) if len(values) > 1 else None}
    if key in ("ap50", "ap"):
        flat[f"{name}_change"], flat[f"{name}_change_margin"] = row.change(split, protocol, key) or (None, None)
    return flat


def _main_figures(row: Row) -> dict[str, Any]:
    flat = {"name": row.name, "seeds": len(row.runs), **row.first.cost}
    flat["latency_ms"] = row.latency.median if row.latency else None
    flat["baseline"] = (row.baseline or row).name
    for split, metrics in row.first.metrics.items():
        for protocol in ("coco", "yolov5", "visdrone"):
            for key in (key for key in COLUMNS if key in metrics.get(protocol, {})):
                flat |= _scores(row, split, protocol, key)
    return flat | {f"published_{key}": value for key, value in (row.first.sweep.get("published") or {}).items()}


def _further_figures(row: Row) -> dict[str, Any]:
    """These come last, so that the main figures have the same places with them or without."""
    flat: dict[str, Any] = {}
    if latency := row.latency:
        flat |= {"latency_ms_q1": latency.low, "latency_ms_q3": latency.high, "fps": latency.frames_a_second}
    for split in row.first.metrics:
        for key in ("ap50", "ap"):
            flat[f"{split}_coco_{key}_change_bootstrap_margin"] = row.bootstrap_margin(split, key)
        for key in SIDES:
            flat |= _scores(row, split, "tiny_objects", key)
    return flat


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return round(value, 4) if isinstance(value, float) else value


def csv_text(rows: Sequence[Row]) -> str:
    main, further = [_main_figures(row) for row in rows], [_further_figures(row) for row in rows]
    keys = dict.fromkeys(key for figures in (*main, *further) for key in figures)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_text, keys))
    for first, rest in zip(main, further, strict=True):
        writer.writerow(_cell(first.get(key, rest.get(key))) for key in keys)
    return text.getvalue()
