"""What a reader of a report must know about how its runs were made."""

import json
from collections import Counter
from collections.abc import Sequence

from lightning_det.reports.comparison import Row

FULL_VISDRONE = {"train": 6471, "val": 548}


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
        "model.window",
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
            ours, theirs = (json.dumps(change[side]).replace('"', "") for side in ("ours", "row"))
            found.append(f"{key}={ours} instead of {theirs}")
    return found + [f"other {name} settings" for name in rewritten]


def departure_note(rows: Sequence[Row]) -> str:
    departures = dict.fromkeys(text for row in rows if row.first.sweep.get("paper") for text in _departures(row))
    if not departures:
        return ""
    return f"These runs differ from the paper's, so the figures are not comparable with it: {'; '.join(departures)}."


def reconstruction_note(rows: Sequence[Row]) -> str:
    if not any("reconstruction" in row.name for row in rows):
        return ""
    return "A reconstruction is built from its paper's abstract, and may differ from the authors' model."


def _bootstrap_notes(rows: Sequence[Row]) -> list[str]:
    names: dict[str, dict[str, None]] = {}
    for row in rows:
        for split in row.first.metrics if row.baseline else ():
            if reason := row.why_no_bootstrap(split):
                names.setdefault(reason, {})[row.name] = None
    return [f"The bootstrap is left out for {', '.join(these)}: {reason}." for reason, these in names.items()]


def notes_of(rows: Sequence[Row]) -> list[str]:
    notes = [departure_note(rows), reconstruction_note(rows)]
    if len({row.first.record["data"]["fingerprint"] for row in rows}) > 1:
        notes.append("The rows were not all trained and scored on the same data.")
    if any(row.baseline and min(len(row.runs), len(row.baseline.runs)) == 1 for row in rows):
        notes.append("A change from one seed may be no more than the noise of training. Repeat it with seed=0,1,2.")
    notes += _bootstrap_notes(rows)
    setups = dict.fromkeys(
        f"{record['data']['format']}, {record['data']['train']} train and {record['data']['val']} val images, "
        f"{record['config']['optimizer']['name']}, {record['precision']} on {record['hardware']}"
        for record in (row.first.record for row in rows)
    )
    steps = [run.record["steps"] for row in rows for run in row.runs]
    length = str(min(steps)) if min(steps) == max(steps) else f"{min(steps)} to {max(steps)}"
    notes.append(f"Trained for {length} batches: {'; '.join(setups)}. Each run's best checkpoint on val is scored.")
    return [note for note in notes if note]
