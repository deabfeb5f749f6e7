"""One training run, from its settings to its finished folder."""

import copy
import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning
from filelock import FileLock, Timeout
from lightning.pytorch.utilities import rank_zero_only

from lightning_det import checkpoint, runs
from lightning_det.building import build, modules_in
from lightning_det.data.loading import load_dataset, require_labels, undecodable
from lightning_det.data.records import Dataset
from lightning_det.data.samples import Augmentation
from lightning_det.description import Description
from lightning_det.errors import UserError, require_range
from lightning_det.files import write_json
from lightning_det.inference.predictor import scoring_settings
from lightning_det.machine import hardware_name, machine_of
from lightning_det.models.cost import measure_cost
from lightning_det.planning import describe, with_anchors
from lightning_det.reports.progress import plot_curves, write_history
from lightning_det.reports.scoring import score_run
from lightning_det.training.datamodule import DetectionDataModule
from lightning_det.training.keeper import RunKeeper
from lightning_det.training.loggers import log_results, opened_logger
from lightning_det.training.module import DetectionModule
from lightning_det.training.trainer import make_trainer, trainer_arguments

log = logging.getLogger(__name__)


def _home_of(resume: str | None) -> Path | None:
    """The run folder whose last checkpoint this is."""
    home = Path(resume).expanduser().resolve().parent.parent if resume else None
    return (
        home
        if home and resume and home / runs.LAST == Path(resume).expanduser().resolve() and (home / runs.RECORD).exists()
        else None
    )


def _refuse_to_overwrite(config: Mapping[str, Any]) -> None:
    folder = Path(config["output_dir"]).expanduser() if config["output_dir"] else None
    if folder and folder.resolve() != _home_of(config["resume"]):
        if (folder / runs.LAST).exists():
            raise UserError(
                f"{folder} holds a run already. Choose another output_dir, "
                f"or continue with resume={folder / runs.LAST}."
            )
        # A run that died before its first checkpoint has nothing to lose.
        unfinished = (folder / runs.RECORD).exists() and not runs.read_record(folder)["finished"]
        if not unfinished and any(
            (folder / name).exists() for name in (runs.BEST, "metrics.json", "metrics.csv", "config.yaml")
        ):
            raise UserError(f"{folder} holds files that this run would overwrite. Choose another output_dir.")


@contextmanager
def _claimed_folder(config: Mapping[str, Any]) -> Iterator[Path]:
    home = _home_of(config["resume"])
    folder = (
        Path(config["output_dir"]).expanduser() if config["output_dir"] else home or runs.fresh_folder(config["name"])
    )
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}.") from error
    try:
        if home and home != folder.resolve() and (home / runs.BEST).exists():
            (folder / runs.BEST).parent.mkdir(exist_ok=True)
            shutil.copyfile(home / runs.BEST, folder / runs.BEST)
        yield folder
    finally:
        lock.release()


def _checked_dataset(config: Mapping[str, Any]) -> Dataset:
    dataset = load_dataset(config["data"], ["train", "val"])
    splits = [require_labels(dataset, name) for name in ("train", "val")]
    if rank_zero_only.rank == 0 and (problems := [problem for split in splits for problem in undecodable(split)]):  # type: ignore[attr-defined]
        raise UserError("\n".join([f"Remove or replace these images ({len(problems)}):", *problems[:20]]))
    return dataset


def _resume_command(config: Mapping[str, Any], folder: Path) -> str:
    program = "python train.py" if Path(sys.argv[0]).name == "train.py" else "lightning-det train"
    trust = [module for module in modules_in(config) if not module.startswith("albumentations")]
    return " ".join(
        [
            program,
            shlex.quote(f"resume={folder / runs.LAST}"),
            *[shlex.quote(f"trust=[{','.join(trust)}]")] * bool(trust),
        ]
    )


def _inherit_anchors(model: dict[str, Any], start: checkpoint.Checkpoint, classes: int) -> None:
    """A head that loads whole predicts relative to the anchors that it was trained with."""
    ours, theirs = model["head"].get("anchors"), start.model["head"].get("anchors")
    alike = model["levels"] == start.model["levels"] and classes == len(start.description.class_names)
    if alike and ours and theirs and len(ours[0]) == len(theirs[0]):
        model["head"]["anchors"] = theirs
        log.info(
            "Keeping the anchors of the starting weights instead. To refuse them, set anchors.fit=never or always."
        )


def _settle(
    config: Mapping[str, Any], dataset: Dataset, start: checkpoint.Checkpoint | None
) -> tuple[dict[str, Any], Description]:
    """The settings with anchors and absolute paths, so that they resume from any folder."""
    config = copy.deepcopy(dict(config))
    if config["data"]["root"] is not None:
        config["data"]["root"] = os.path.abspath(Path(str(config["data"]["root"])).expanduser())
    if start and config["resume"]:
        dataset.adopt_classes(start.description.class_names)
        config["model"] = checkpoint.without_downloads(config["model"])
    else:
        config["model"] = with_anchors(config, dataset)
        if start and config["anchors"]["fit"] == "auto":
            _inherit_anchors(config["model"], start, len(dataset.class_names))
    return config, describe(config, dataset.class_names)


def train(config: Mapping[str, Any]) -> Path | None:
    """Returns the run's folder, or None on the ranks that write nothing."""
    writes = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    require_range("seed", config["seed"], 0, 2**32 - 1, whole=True)
    if writes:
        _refuse_to_overwrite(config)
    describe(config, [])
    arguments, augment = trainer_arguments(config), Augmentation(**build(config["augment"]))
    dataset = _checked_dataset(config)
    start = checkpoint.load_checkpoint(file) if (file := config["resume"] or config["weights"]) else None
    config, description = _settle(config, dataset, start)
    validation = scoring_settings(description, dataset, "val", config["postprocess"]["max_detections"])
    lightning.seed_everything(config["seed"], verbose=False)
    weights = start.weights if start and not config["resume"] else None
    module = DetectionModule(config, description, dataset, validation, weights)
    del start, weights
    data = DetectionDataModule(dataset, config["data"], augment, validation, config["seed"])

    with ExitStack() as stack:
        folder = stack.enter_context(_claimed_folder(config)) if writes else Path()
        logger = stack.enter_context(opened_logger(config, folder)) if writes else None
        keeper = RunKeeper(folder, _resume_command(config, folder), config["plots"])
        trainer = make_trainer(arguments, keeper, logger, folder)
        if writes:
            record = _open_record(config, folder, dataset, trainer)
            cost = measure_cost(module.detector, description.image_size)
            write_json(folder / "model.json", cost)
            log.info(
                "%s parameters, %.1f GFLOPs, %s on %s. Writing to %s",
                f"{cost['parameters']:,}",
                cost["gflops"],
                trainer.precision,
                record["hardware"],
                folder,
            )
        trainer.fit(module, datamodule=data, ckpt_path=config["resume"] and Path(config["resume"]).expanduser())
        if not trainer.is_global_zero:
            return None
        write_history(keeper.history, folder / "metrics.csv")
        if config["plots"] and keeper.history:
            plot_curves(keeper.history, folder / "plots/curves.png")
        if not (folder / runs.BEST).exists():
            shutil.copyfile(folder / runs.LAST, folder / runs.BEST)
        if trainer.limit_val_batches:
            log_results(
                logger,
                score_run(config, folder, dataset, keeper.best_evaluation, str(trainer.strategy.root_device)),
                config,
                folder,
                cost,
            )
        runs.write_record(
            folder, record | {"finished": True, "epochs": module.clock["epochs"], "steps": module.clock["steps"]}
        )
    return folder


def _open_record(
    config: Mapping[str, Any], folder: Path, dataset: Dataset, trainer: lightning.Trainer
) -> dict[str, Any]:
    data = {
        "format": dataset.format,
        "fingerprint": dataset.fingerprint(),
        **{name: len(split) for name, split in dataset.splits.items()},
    }
    hardware = f"{trainer.world_size} x {hardware_name(machine_of(trainer.strategy.root_device))}"
    record = runs.new_record(
        config, data=data, hardware=hardware, precision=trainer.precision, ranks=trainer.world_size
    )
    if home := _home_of(config["resume"]):
        earlier = runs.read_record(home)
        if earlier["data"]["fingerprint"] != data["fingerprint"]:
            log.warning("The data has changed since this run began.")
        facts = ("command", "versions", "commit", "data", "hardware")
        record["resumed_from"] = [*earlier.get("resumed_from", []), {key: earlier[key] for key in facts}]
    runs.write_record(folder, record)
    return record
