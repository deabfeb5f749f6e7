"""A comparison's tables. Each caption says all that the table needs to stand alone in a paper."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lightning_det.metrics.tiny import SIDES
from lightning_det.reports.changes import changes_table
from lightning_det.reports.comparison import Latency, Row
from lightning_det.reports.evaluation import COLUMNS
from lightning_det.reports.notes import departure_note, reconstruction_note
from lightning_det.reports.table import TICK, Cell, Column, Table, number, spread, tidy_table, words

PAPER_COLUMNS = {key: COLUMNS[key] for key in ("precision", "recall", "ap50", "ap")}
VISDRONE_COLUMNS = {key: key.upper() for key in ("ap", "ap50", "ap75", "ar1", "ar10", "ar100", "ar500")}
TINY_COLUMNS = {key: f"{low}\N{EN DASH}{high}" for key, (low, high) in SIDES.items()}
SIZE_COLUMNS = {"ap_small": "0\N{EN DASH}32", "ap_medium": "32\N{EN DASH}96", "ap_large": "96+"}
CLASSES_A_TABLE = 10


def _names(rows: Sequence[Row]) -> Column:
    return words("Model", (row.name for row in rows))


def _scores(
    rows: Sequence[Row], split: str, protocol: str, headings: Mapping[str, str], group: str = ""
) -> list[Column]:
    return [
        Column(heading, [spread(row.values(split, protocol, key)) for row in rows], group, max)
        for key, heading in headings.items()
    ]


def _seeds_sentence(rows: Sequence[Row]) -> str:
    fewest, most = (pick(len(row.runs) for row in rows) for pick in (min, max))
    if most == 1:
        return "One seed a row."
    return f"Mean ± sd over {most} seeds." if fewest == most else "Mean ± sd over seeds, where there are several."


def _if_varied(heading: str, values: Sequence[int]) -> list[Column]:
    return [Column(heading, [number(value, 0) for value in values])] if len(set(values)) > 1 else []


def _ticks(rows: Sequence[Row]) -> list[Column]:
    modules = [row.first.sweep.get("modules") or [] for row in rows]
    return [
        words(name, (TICK if name in own else "" for own in modules), align="center")
        for name in dict.fromkeys(name for own in modules for name in own)
    ]


def _latency_cell(latency: Latency | None) -> Cell:
    if latency is None:
        return Cell()
    return number(latency.median)._replace(text=f"{latency.median:.1f} [{latency.low:.1f}, {latency.high:.1f}]")


def _accuracy_and_cost(rows: Sequence[Row], split: str, hardware: str | None) -> Table:
    costs, latencies = [row.first.cost for row in rows], [row.latency for row in rows]
    sizes = [cost["image_size"] for cost in costs]
    gflops, undeformed = ([number(cost[key]) for cost in costs] for key in ("gflops", "gflops_without_deformable"))
    columns = [
        _names(rows),
        *_ticks(rows),
        *_if_varied("Seeds", [len(row.runs) for row in rows]),
        *_if_varied("Input", sizes),
        *_scores(rows, split, "coco", PAPER_COLUMNS),
        Column("Params (M)", [number(cost["parameters"] / 1e6, 2) for cost in costs], best=min),
        Column("GFLOPs", gflops, best=min),
        Column("GFLOPs*", undeformed, best=min, may_repeat=True),
        Column("Latency (ms)", [_latency_cell(latency) for latency in latencies], best=min),
        Column("FPS", [number(latency.frames_a_second if latency else None) for latency in latencies], best=max),
    ]
    caption = [
        _seeds_sentence(rows),
        f"Cost is for one square image{f' of {sizes[0]} px' if len(set(sizes)) == 1 else ''}.",
        "GFLOPs* leaves out deformable convolutions, as most counters do." if gflops != undeformed else "",
        f"Latency is the median and quartiles of the network alone at batch 1, on {hardware}."
        if any(latencies)
        else "",
        reconstruction_note(rows),
    ]
    return tidy_table(f"main-{split}", f"Accuracy on {split} (coco protocol, %) and cost", caption, columns)


def _by_size(rows: Sequence[Row], split: str) -> Table:
    columns = [
        _names(rows),
        *_scores(rows, split, "tiny_objects", TINY_COLUMNS, "AI-TOD sizes"),
        *(replace(column, may_repeat=True) for column in _scores(rows, split, "coco", SIZE_COLUMNS, "COCO sizes")),
    ]
    caption = ["A size is the square root of the box's area, in the original image's pixels.", _seeds_sentence(rows)]
    return tidy_table(f"sizes-{split}", f"AP by object size on {split} (coco protocol, %)", caption, columns)


def _by_class(rows: Sequence[Row], split: str) -> Iterator[Table]:
    """Many classes take several tables, so that each fits a page."""
    names = dict.fromkeys(name for row in rows for name in row.first.metrics[split]["coco"]["per_class"])
    columns = [
        Column(name, [spread(row.values(split, "coco", "per_class", name, "ap50")) for row in rows], best=max)
        for name in names
    ]
    # A single class's AP50 is the main table's.
    starts = range(0, len(columns), CLASSES_A_TABLE) if len(columns) > 1 else range(0)
    for part, start in enumerate(starts, 1):
        title = f"AP50 by class on {split} (coco protocol, %)" + (f", part {part}" if len(starts) > 1 else "")
        own = [_names(rows), *columns[start : start + CLASSES_A_TABLE]]
        yield tidy_table(f"classes-{split}-{part}", title, [_seeds_sentence(rows)], own)


def _other_protocols(rows: Sequence[Row], split: str) -> Iterator[Table]:
    rows = [row for row in rows if "visdrone" in row.first.metrics[split]]
    if not rows:
        return
    columns = [_names(rows), *_scores(rows, split, "visdrone", VISDRONE_COLUMNS, "visdrone protocol")]
    # A paper's rows have these figures beside the published ones.
    if not all(row.first.sweep.get("paper") and _paper_split([row]) == split for row in rows):
        columns += _scores(rows, split, "yolov5", PAPER_COLUMNS, "yolov5 protocol")
    title = f"Accuracy on {split} by protocol (%)"
    yield tidy_table(f"protocols-{split}", title, [_seeds_sentence(rows)], columns)


def _paper_split(rows: Sequence[Row]) -> str:
    """That of the rows' paper, if they were all scored on it."""
    split: str = rows[0].first.sweep["paper"]["split"]
    return split if all(split in run.metrics for row in rows for run in row.runs) else "val"


def _beside_paper(rows: Sequence[Row], place: int) -> Table:
    paper: dict[str, Any] = rows[0].first.sweep["paper"]
    split, others = _paper_split(rows), paper.get("published_only", [])
    published = [*(row.first.sweep["published"] or {} for row in rows), *others]
    names = [*(row.name for row in rows), *(f"{item['name']} (published only)" for item in others)]
    ours = _scores(rows, split, "yolov5", PAPER_COLUMNS, f"Ours ({split})")
    columns = [words("Model", names), *(replace(item, cells=item.cells + [Cell()] * len(others)) for item in ours)]
    for key, heading in (PAPER_COLUMNS | {"gflops": "GFLOPs"}).items():
        cells = [number(item.get(key)) for item in published]
        columns.append(Column(heading, cells, f"Published ({paper['split']})", is_published=True))
    caption = [_seeds_sentence(rows), departure_note(rows), reconstruction_note(rows)]
    return tidy_table(f"published-{place}", f"Beside {paper['title']} (yolov5 protocol, %)", caption, columns)


def tables_of(rows: Sequence[Row], latency_hardware: str | None) -> list[Table]:
    """For each split the main table first, and at the end one for each paper."""
    tables = []
    for split in ("val", "test"):
        if scored := [row for row in rows if split in row.first.metrics]:
            tables += [_accuracy_and_cost(scored, split, latency_hardware), changes_table(scored, split)]
            tables += [_by_size(scored, split), *_by_class(scored, split), *_other_protocols(scored, split)]
    sweeps = dict.fromkeys(row.first.sweep["name"] for row in rows if row.first.sweep.get("paper"))
    for place, name in enumerate(sweeps, 1):
        own = [row for row in rows if row.first.sweep.get("name") == name and row.first.sweep.get("paper")]
        tables.append(_beside_paper(own, place))
    return [table for table in tables if len(table.columns) > 1]
