"""What a reader of a report must know about how its runs were made."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightning_det.reports.comparison import Row

FULL_VISDRONE = {"train": 6471, "val": 548}
# These follow from settings that the note tells, or leave the training as it is.
UNTOLD = (
    "sizing.least_crop",
    "sizing.crop",
    "spot_checks.count",
    "data.format",
    "data.train_images",
    "data.val_images",
    "model.window",
)
# The note goes into captions, so the settings that runs change most often have words for their values.
PHRASES: dict[str, Callable[[Any], str]] = {
    "model.scale": lambda scale: f"scale {scale}",
    "data.batch_size": lambda size: f"batches of {size}",
    "data.image_size": lambda size: f"{size} px input",
    "data.crop_size": lambda size: f"{size} px crops" if size else "whole frames",
    "trainer.check_val_every_n_epoch": lambda count: (
        "validation every epoch" if count in (None, 1) else f"validation at the end and every {count} epochs"
    ),
}
LIMITS = {"trainer.max_epochs": "{} epochs", "trainer.max_steps": "{} steps", "trainer.max_time": "a time of {}"}


def _as_typed(value: Any) -> str:
    return json.dumps(value).replace('"', "")


def _changed_setting(key: str, ours: Any, theirs: Any) -> str:
    if phrase := PHRASES.get(key):
        return f"{phrase(ours)} instead of {phrase(theirs)}"
    return f"{key}={_as_typed(ours)} instead of {_as_typed(theirs)}"


def _follows_scale(key: str, changes: Mapping[str, Any]) -> bool:
    """The stages' widths and depths follow the model's, and those follow its scale."""
    if key in ("model.width", "model.depth"):
        return "model.scale" in changes
    return key.endswith((".width", ".depth"))


def _length(trainer: Mapping[str, Any], changes: Mapping[str, Any], side: str) -> str:
    """The limits of the run (`ours`), or of the sweep file's (`row`)."""
    limits = {key: changes[key][side] if key in changes else trainer.get(key.partition(".")[2]) for key in LIMITS}
    return " or ".join(LIMITS[key].format(limit) for key, limit in limits.items() if limit not in (None, -1))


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
    if changes.keys() & LIMITS:
        ours, theirs = (_length(row.first.config["trainer"], changes, side) for side in ("ours", "row"))
        found.append(f"{ours} instead of {theirs}")
    keys = [key for key in changes if key not in (*UNTOLD, *LIMITS) and not _follows_scale(key, changes)]
    # Another recipe changes whole sections, and listing their every value would bury the rest.
    sections = Counter(key.partition(".")[0] for key in keys)
    rewritten = [name for name in ("optimizer", "schedule", "augment") if sections[name] > 2]
    found += [
        _changed_setting(key, changes[key]["ours"], changes[key]["row"])
        for key in keys
        if key.partition(".")[0] not in rewritten
    ]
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
