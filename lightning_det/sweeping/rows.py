"""A sweep's rows: each one's settings, and what running it comes to."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from lightning_det import runs
from lightning_det.building import modules_in
from lightning_det.configuration.arguments import Arguments, key_of, normalised
from lightning_det.configuration.training import training_settings
from lightning_det.errors import UserError
from lightning_det.files import read_json, write_json
from lightning_det.settings.training import TrainSettings
from lightning_det.sweeping.jobs import Job, is_leading_task

ROW_KEY = "sweep_row"


@dataclass(frozen=True, kw_only=True)
class RowSettings:
    name: str = ""
    overrides: list[str] = field(default_factory=list)
    baseline: str | None = None  # the row that this one is compared with; by default the first
    modules: list[str] = field(default_factory=list)  # what the report ticks for this row
    published: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    """The `sweep` section of a file in sweeps/."""

    name: str
    rows: list[RowSettings] = field(default_factory=lambda: [RowSettings()])
    overrides: list[str] = field(default_factory=list)  # for every row
    searched: list[str] = field(default_factory=list)  # the keys that a sweeper varies
    paper: dict[str, Any] | None = None


@dataclass
class Outcome:
    row: str
    error: str | None = None
    folder: str | None = None
    trust: list[str] = field(default_factory=list)


def latest(overrides: Sequence[str]) -> list[str]:
    """Of several overrides of one key, the last."""
    return list({key_of(override): override for override in overrides}.values())


def _differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in ours.items():
        if isinstance(value, dict) and isinstance(theirs.get(key), dict):
            found |= _differences(value, theirs[key], f"{prefix}{key}.")
        elif value != theirs.get(key):
            found[f"{prefix}{key}"] = {"ours": value, "row": theirs.get(key)}
    return found


@dataclass
class RowTask:
    """What Hydra's launcher calls for each job. It gives the AP on val, which a search maximises."""

    sweep: SweepSettings
    arguments: Arguments  # for their config folders and name
    aliases: dict[str, str]  # from the keys that Hydra sweeps to the keys as typed
    swept: list[str]
    home: Path

    def _own_overrides(self, index: int) -> list[str]:
        return [normalised(override) for override in [*self.sweep.overrides, *self.sweep.rows[index].overrides]]

    def _composed(self, overrides: Sequence[str]) -> TrainSettings:
        return training_settings(replace(self.arguments, overrides=latest(overrides), multirun=False))

    def _settings(self, index: int, typed: list[str]) -> TrainSettings:
        row, own = self.sweep.rows[index], self._own_overrides(index)
        settings = self._composed([*own, *typed])
        ours, as_written = (
            runs.deciding_settings(item.as_config(), "seed") for item in (settings, self._composed(own))
        )
        varied = [item.lstrip("+") for item in typed if key_of(item) in self.swept and key_of(item) != "seed"]
        place = {
            "name": self.sweep.name,
            "row": ", ".join(filter(None, [row.name, *varied])) or settings.name,
            "position": index,
            "baseline": row.baseline,
            "modules": row.modules,
            "published": row.published,
            "paper": self.sweep.paper,
            "differences": _differences(ours, as_written),
        }
        return replace(settings, sweep=place)

    def _typed(self, overrides: Sequence[str]) -> list[str]:
        typed = []
        for override in overrides:
            alias, _, value = override.partition("=")
            key = self.aliases.get(alias, alias)
            if key_of(key) not in (ROW_KEY, "sweeps"):
                typed.append(key if key.startswith("~") else f"{key}={value}")
        return typed

    def _run(self, number: int, index: int, typed: list[str], outcome: Outcome) -> float:
        settings = self._settings(index, typed)
        job = Job(settings, self.home)
        outcome.row = f"{job.row}, seed {settings.seed}"
        if settings.dry_run:
            shown = [item for item in latest([*self._own_overrides(index), *typed]) if key_of(item) != "dry_run"]
            state, reason = job.state()
            plan = f"{state} ({reason})" if reason else state
            print(f"{number}. {outcome.row}: {' '.join(shown).replace('++', '')} -> {plan}")
            return 0.0
        job.run()
        outcome.folder = str(job.folder)
        outcome.trust = modules_in(asdict(settings.model))
        metrics = job.folder / "metrics.json"
        return read_json(metrics)["coco"]["ap"] if metrics.exists() else 0.0

    def __call__(self, outer: Any) -> float:
        hydra_config = HydraConfig.get()
        number, index = int(hydra_config.job.num), outer[ROW_KEY]
        typed = self._typed(hydra_config.overrides.task)
        outcome = Outcome(self.sweep.rows[index].name or " ".join(typed))
        try:
            return self._run(number, index, typed, outcome)
        except Exception as error:  # Whatever it was, the other jobs go on, and a search sees the worst score.
            outcome.error = str(error) if isinstance(error, UserError | OSError) else repr(error)
            print(f"Job failed: {outcome.row}: {outcome.error}", file=sys.stderr)
            return 0.0
        finally:
            # In a file, as the job may run on another machine.
            if is_leading_task():
                write_json(Path(hydra_config.sweep.dir, f"{number:05}.json"), asdict(outcome))
