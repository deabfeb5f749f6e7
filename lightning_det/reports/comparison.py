"""Runs grouped into rows over their seeds, and set against a baseline."""

import csv
import logging
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from scipy.special import stdtrit

from lightning_det import runs
from lightning_det.errors import UserError, require_choice
from lightning_det.files import read_json
from lightning_det.metrics import bootstrap
from lightning_det.metrics.outcomes import FEWEST_SEQUENCES, OUTCOMES_FILE, Outcomes

log = logging.getLogger(__name__)


class Latency(NamedTuple):
    """The quartiles, in milliseconds."""

    low: float
    median: float
    high: float

    @property
    def frames_a_second(self) -> float:
        return 1000 / self.median


def _stored_outcomes(file: Path) -> Outcomes | None:
    if not file.exists():
        return None
    try:
        return Outcomes.load(file)
    except ValueError, KeyError, EOFError, BadZipFile, zlib.error:
        log.warning("Left out %s, which is damaged.", file)
        return None


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.record, self.cost = folder, runs.read_record(folder), read_json(folder / "model.json")
        self.config = self.record["config"]
        self.sweep = self.config.get("sweep") or {}
        self._files = {"val": folder / "metrics.json", "test": folder / "test/metrics.json"}
        self.metrics = {split: read_json(file) for split, file in self._files.items() if file.exists()}

    @cached_property
    def outcomes(self) -> dict[str, Outcomes | None]:
        return {split: _stored_outcomes(file.with_name(OUTCOMES_FILE)) for split, file in self._files.items()}

    @cached_property
    def resampled(self) -> dict[str, dict[str, np.ndarray]]:
        return {split: bootstrap.resampled_ap(outcomes) for split, outcomes in self.outcomes.items() if outcomes}

    @cached_property
    def history(self) -> list[dict[str, str]]:
        with (self.folder / "metrics.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def figure(self, path: Sequence[str]) -> float | None:
        value: Any = self.metrics
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value


@dataclass
class Row:
    name: str
    runs: list[Run] = field(default_factory=list)
    baseline: Row | None = None
    latency: Latency | None = None

    @property
    def first(self) -> Run:
        return self.runs[0]

    def values(self, *path: str) -> np.ndarray:
        """One figure in percent for each seed that has it; the path is split, protocol, name."""
        return 100 * np.array([value for run in self.runs if (value := run.figure(path)) is not None])

    def change(self, *path: str) -> tuple[float, float | None] | None:
        """The difference from the baseline, and the half-width of its interval if both have several seeds."""
        if (
            self.baseline is None
            or not len(ours := self.values(*path))
            or not len(theirs := self.baseline.values(*path))
        ):
            return None
        return float(ours.mean() - theirs.mean()), welch_half_width(ours, theirs)

    def why_no_bootstrap(self, split: str) -> str | None:
        if self.baseline is None:
            return "it is the baseline"
        stored = [run.outcomes[split] for run in (*self.runs, *self.baseline.runs)]
        outcomes = [item for item in stored if item]
        if len(outcomes) < len(stored):
            return f"a run of the row or of its baseline has no {OUTCOMES_FILE} for {split}"
        if len({item.truth_digest for item in outcomes}) > 1:
            return f"the baseline was scored on other {split} images or labels"
        if not bootstrap.can_resample(outcomes[0]):
            return f"{split} has fewer than {FEWEST_SEQUENCES} sequences with objects"
        return None

    def bootstrap_margin(self, split: str, key: str) -> float | None:
        """The half-width over sequences, in points, of the change in `coco`'s ap50 or ap, as a mean over seeds."""
        outcomes = self.first.outcomes[split]
        if self.baseline is None or outcomes is None or self.why_no_bootstrap(split):
            return None
        ours, theirs = (np.mean([run.resampled[split][key] for run in row.runs], 0) for row in (self, self.baseline))
        return 100 * bootstrap.half_width(ours - theirs, outcomes)


def welch_half_width(first: np.ndarray, second: np.ndarray) -> float | None:
    """Of the 95% interval for a difference of means, with no assumption of equal variances."""
    if min(len(first), len(second)) < 2:
        return None
    shares = np.array([sample.var(ddof=1) / len(sample) for sample in (first, second)])
    if not shares.any():
        return 0.0
    freedom = shares.sum() ** 2 / (shares**2 / [len(first) - 1, len(second) - 1]).sum()
    return float(stdtrit(freedom, 0.975) * np.sqrt(shares.sum()))


def find_runs(places: Sequence[Path]) -> list[Path]:
    folders = []
    for place in places:
        if not place.is_dir():
            raise UserError(f"runs: {place} is not a folder.")
        for folder in sorted(Path(parent) for parent, _, files in os.walk(place) if runs.RECORD in files):
            if runs.read_record(folder)["finished"] and (folder / "metrics.json").exists():
                folders.append(folder)
            else:
                log.warning("Left out %s, which is unfinished or unscored.", folder)
    if not folders:
        raise UserError(f"There is no finished run in {', '.join(map(str, places))}.")
    return folders


def _identity(run: Run) -> str:
    """All that decides a run's result, but for its seed."""
    record = run.record
    made_of = [record["data"]["fingerprint"], record["ranks"], record.get("code"), record.get("weights")]
    if run.config["trainer"].get("max_time"):
        made_of.append(record["hardware"])
    # A run of format version 1 has no digest of its code, unless a sweep made it, but its size shows most edits.
    model = [run.cost["parameters"], run.cost["gflops"]]
    place = [run.sweep.get(key) for key in ("name", "row", "code")]
    return runs.digest([runs.deciding_settings(run.config, "seed"), made_of, model, place])


def with_other_seeds(folders: Sequence[Path], home: Path) -> list[Path]:
    """These runs, and those directly under `home` that differ from one of them in nothing but the seed."""
    given = [Run(folder) for folder in folders]
    rows = {_identity(run) for run in given}
    seen = {(_identity(run), run.record["seed"]) for run in given}
    others = []
    for folder in sorted(file.parent for file in home.glob("*/metrics.json") if runs.is_finished(file.parent)):
        run = Run(folder)
        if _identity(run) in rows and (key := (_identity(run), run.record["seed"])) not in seen:
            seen.add(key)
            others.append(folder)
    return [*folders, *others]


def _setup(row: Row) -> tuple[Any, ...]:
    """What a row shares with its sweep's baseline: the data, and the values typed for the whole sweep."""
    typed = {key: change["ours"] for key, change in row.first.sweep.get("differences", {}).items()}
    return row.first.sweep.get("name"), row.first.record["data"]["fingerprint"], typed


def _default_baseline(row: Row, rows: list[Row]) -> Row:
    sweep, data, typed = _setup(row)
    kin = [other for other in rows if _setup(other)[:2] == (sweep, data)]
    if not row.first.sweep.get("position"):
        return kin[0]
    named = [
        other for other in kin if other.first.sweep.get("row", "").partition(", ")[0] == row.first.sweep["baseline"]
    ]
    candidates = named or [other for other in kin if other.first.sweep["position"] == kin[0].first.sweep["position"]]
    # A folder may hold the sweep at several lengths; the baseline is the one that was run in the same way.
    return min(
        candidates,
        key=lambda other: sum(_setup(other)[2].get(key) != typed.get(key) for key in {*typed, *_setup(other)[2]}),
    )


def group_rows(folders: Sequence[Path], baseline: str | None = None) -> list[Row]:
    """Runs make one row only if nothing but their seed differs."""
    grouped: dict[str, Row] = {}
    for run in sorted(map(Run, folders), key=lambda run: (run.sweep.get("name", ""), run.sweep.get("position", 0))):
        row = grouped.setdefault(_identity(run), Row(run.sweep.get("row") or run.config["name"]))
        # The same seed twice is one observation, not two.
        if same := next((other for other in row.runs if other.record["seed"] == run.record["seed"]), None):
            log.warning(
                "Left out %s, which repeats %s: the same settings, seed, data and code.", run.folder, same.folder
            )
        else:
            row.runs.append(run)
    rows, uses = list(grouped.values()), Counter(row.name for row in grouped.values())
    for row in rows:
        if uses[row.name] > 1:
            row.name += f" ({row.first.folder.name})"
    if baseline is not None:
        require_choice("baseline", baseline, [row.name for row in rows])
    for row in rows:
        chosen = (
            _default_baseline(row, rows)
            if baseline is None
            else next(other for other in rows if other.name == str(baseline))
        )
        row.baseline = None if chosen is row else chosen
    return rows
