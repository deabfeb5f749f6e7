"""run.json at the start of a run: how it is being made."""

import logging
from pathlib import Path
from typing import Any

import lightning

from lightning_det import runs
from lightning_det.data.records import Dataset
from lightning_det.machine import Machine, hardware_name
from lightning_det.provenance import code_digests, weights_digest
from lightning_det.settings.training import TrainSettings
from lightning_det.training.folder import resumed_folder

log = logging.getLogger(__name__)
KEPT_OF_EARLIER_PARTS = ("command", "versions", "commit", "code", "data", "hardware")


def open_record(
    settings: TrainSettings,
    folder: Path,
    dataset: Dataset,
    machine: Machine,
    trainer: lightning.Trainer,
    slurm_job: str | None,
) -> dict[str, Any]:
    config = settings.as_config()
    images = {name: len(split) for name, split in dataset.splits.items()}
    record = runs.new_record(
        config,
        data={"format": dataset.format, "fingerprint": dataset.fingerprint(), **images},
        code=code_digests(config),
        weights=None if settings.resume else weights_digest(settings.weights),
        hardware=f"{trainer.world_size} x {hardware_name(machine)}",
        precision=trainer.precision,
        ranks=trainer.world_size,
        slurm_job=slurm_job,
    )
    if earlier_folder := resumed_folder(settings):
        earlier = runs.read_record(earlier_folder)
        if earlier["data"]["fingerprint"] != record["data"]["fingerprint"]:
            log.warning("The data has changed since this run began.")
        record["weights"] = earlier.get("weights")
        part = {key: earlier.get(key) for key in KEPT_OF_EARLIER_PARTS}
        record["resumed_from"] = [*earlier.get("resumed_from", []), part]
    runs.write_record(folder, record)
    return record
