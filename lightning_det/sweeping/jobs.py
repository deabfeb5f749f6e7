"""A sweep's job: skipped if finished, resumed if broken, copied if trained elsewhere, and otherwise trained."""

import itertools
import json
import os
import re
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_det import runs
from lightning_det.data.loading import load_dataset
from lightning_det.files import cache_folder, read_json, write_json
from lightning_det.machine import hardware_name, machine_for_accelerator
from lightning_det.provenance import code_digests, weights_digest
from lightning_det.settings.training import TrainSettings
from lightning_det.sweeping.process import run_in_process

SCORING_KEYS = ("postprocess", "score_test")


@cache
def _data_fingerprint(settings: str, code: str) -> str:
    """`code` is only part of the cache's key, as the reader may be the user's."""
    return load_dataset(json.loads(settings), ["train", "val"]).fingerprint()


def is_leading_task() -> bool:
    """Under Slurm every rank runs the job, and only the first keeps its files."""
    return os.environ.get("SLURM_PROCID", "0") == "0"


class Job:
    """One row of a sweep at one seed, in a folder under `home` that is named after all that decides its result."""

    def __init__(self, settings: TrainSettings, home: Path) -> None:
        self.settings = settings
        self.home = home
        self.config = settings.as_config()
        training = runs.digest(runs.deciding_settings(self.config, *SCORING_KEYS))
        # The folders of all runs that were trained with these settings, the latest first.
        self.index = cache_folder() / "trained" / f"{training}.json"

    @cached_property
    def inputs(self) -> dict[str, str | None]:
        """Digests of what decides the result beside the settings, by the words that name it."""
        code = code_digests(self.config)
        inputs = {
            "the data": _data_fingerprint(json.dumps(self.config["data"]), runs.digest(code)),
            "the starting weights": weights_digest(self.settings.weights),
            **{f"the code of {module}": digest for module, digest in code.items()},
        }
        if self.settings.trainer.get("max_time"):
            # Asked of a child, so that this process holds no GPU memory while the job runs.
            machine = machine_for_accelerator(self.settings.trainer.get("accelerator", "auto"), sys.platform == "linux")
            inputs["the hardware"] = hardware_name(machine)
        return inputs

    @property
    def row(self) -> str:
        return (self.settings.sweep or {})["row"]

    @cached_property
    def folder(self) -> Path:
        slug = re.sub(r"[^A-Za-z0-9]+", "_", self.row).strip("_").lower()[:60] or "row"
        key = runs.digest([runs.deciding_settings(self.config), self.inputs])
        return self.home / f"{slug}-seed{self.settings.seed}-{key[:8]}"

    def _indexed(self) -> list[Path]:
        return [Path(folder) for folder in read_json(self.index)] if self.index.exists() else []

    def _finished_with_these_settings(self) -> dict[Path, dict[str, Any]]:
        """Their folders and their inputs."""
        records = {folder: runs.read_record(folder) for folder in self._indexed() if runs.is_finished(folder)}
        # A run that was made longer since, by hand, has a new record without these keys.
        return {
            folder: record["inputs"]
            for folder, record in records.items()
            if record.get("training_key") == self.index.stem
        }

    def _twin(self) -> Path | None:
        earlier = self._finished_with_these_settings()
        return next((folder for folder, inputs in earlier.items() if inputs == self.inputs), None)

    def state(self) -> tuple[str, str]:
        """finished, resume, reuse or train, and the reason for training. A new job is told without reading its data."""
        if self.settings.retrain and os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
            return "train", "retrain=true"
        if not self.index.exists() and not list(self.home.glob(f"*-seed{self.settings.seed}-*")):
            return "train", "new"
        if runs.is_finished(self.folder):
            return "finished", ""
        if (self.folder / runs.LAST).exists():
            return "resume", ""
        if self._twin():
            return "reuse", ""
        latest = next(iter(self._finished_with_these_settings().values()), None)
        if latest is None:
            return "train", "new"
        changed = [name for name in {**latest, **self.inputs} if latest.get(name) != self.inputs.get(name)]
        return "train", f"{' and '.join(changed)} changed"

    def _set_earlier_run_aside(self) -> None:
        places = (self.folder.with_name(f"{self.folder.name}-replaced{number}") for number in itertools.count(1))
        self.folder.rename(next(place for place in places if not place.exists()))

    def _in_own_process(self, action: str, **changes: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = replace(self.settings, output_dir=str(self.folder), **changes)
        run_in_process(action, settings, self.folder / "job.log")

    def _copy_from(self, twin: Path) -> None:
        skipped = shutil.ignore_patterns(runs.RECORD, "wandb*", ".lock", "job.log")
        shutil.copytree(twin, self.folder, ignore=skipped, dirs_exist_ok=True)
        record = runs.read_record(twin)
        if any(record["config"][key] != self.config[key] for key in SCORING_KEYS):
            shutil.rmtree(self.folder / "test", ignore_errors=True)
            self._in_own_process("score")
        config = self.config | {"model": record["config"]["model"], "output_dir": str(self.folder)}
        runs.write_record(self.folder, record | {"config": config, "reused_from": str(twin)})

    def _register(self) -> None:
        record = runs.read_record(self.folder)
        # A row keeps its results when it is moved within its sweep.
        record["config"]["sweep"] = self.settings.sweep
        runs.write_record(self.folder, record | {"training_key": self.index.stem, "inputs": self.inputs})
        write_json(self.index, [str(folder) for folder in dict.fromkeys([self.folder, *self._indexed()])])

    def run(self) -> None:
        self.index.parent.mkdir(parents=True, exist_ok=True)
        # Ranks must not wait for each other's lock.
        is_alone = os.environ.get("SLURM_NTASKS", "1") == "1"
        with FileLock(self.index.with_suffix(".lock")) if is_alone else nullcontext():
            state, reason = self.state()
            place = f"{reason}; {self.folder}" if reason else self.folder
            print(f"== {self.row}, seed {self.settings.seed}: {state} ({place})", flush=True)
            if state == "train":
                if (self.folder / runs.LAST).exists() and is_leading_task():
                    self._set_earlier_run_aside()
                self._in_own_process("train")
            elif state == "resume":
                self._in_own_process("train", resume=str(self.folder / runs.LAST))
            elif state == "reuse" and (twin := self._twin()) and is_leading_task():
                self._copy_from(twin)
            if is_leading_task():
                self._register()
