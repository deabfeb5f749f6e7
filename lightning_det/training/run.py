"""One training run, from its settings to its finished folder."""

import logging
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.utilities import rank_zero_only
from torch.multiprocessing import ProcessRaisedException

from lightning_det import checkpoint, runs
from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.training import resume_command, training_settings
from lightning_det.errors import UserError
from lightning_det.files import read_json, write_json
from lightning_det.metrics.scoring import Evaluation
from lightning_det.models.cost import measure_cost
from lightning_det.planning import describe
from lightning_det.reports.progress import plot_curves, write_history
from lightning_det.reports.scoring import score_run
from lightning_det.settings.training import TrainSettings
from lightning_det.training import callbacks as own
from lightning_det.training import slurm
from lightning_det.training.assembling import Assembly
from lightning_det.training.folder import claimed_folder, refuse_to_overwrite
from lightning_det.training.loggers import StepLog, log_results, opened_logger
from lightning_det.training.migration import migrated
from lightning_det.training.record import open_record
from lightning_det.training.settling import settle
from lightning_det.training.trainer import TrainerPlan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, its best checkpoint, and the content of its metrics.json (empty if not scored)."""

    folder: Path
    best: Path
    metrics: dict[str, Any]


def _callbacks(settings: TrainSettings, plan: TrainerPlan, folder: Path, keeping: own.RunCheckpoints) -> list[Any]:
    history = own.History(folder / "metrics.csv")
    callbacks: list[Any] = [own.DivergenceGuard(), history, keeping, own.WaitingNotice()]
    if settings.plots:
        callbacks.append(own.FirstBatchPicture(folder / "plots/train_batch.jpg"))
    if settings.spot_checks.count and settings.trainer.get("limit_val_batches") != 0:
        callbacks.append(own.SpotChecks(settings.spot_checks.count, settings.spot_checks.images))
    if plan.shows_progress and not plan.has_own_bar:
        callbacks.append(own.RunProgress(history))
    command = resume_command(settings, folder / runs.LAST, plan.machine.windows)
    return [*callbacks, own.GracefulStop(folder / runs.LAST, command)]


def _fit(trainer: lightning.Trainer, module: Any, data: Any, resume: str | None) -> None:
    try:
        trainer.fit(module, datamodule=data, ckpt_path=Path(resume).expanduser() if resume else None)
    except ProcessRaisedException as error:
        # A rank that was spawned or forked hands its exception over as text.
        if message := re.search(r"^lightning_det\.errors\.\w+: (.*)", str(error), re.S | re.M):
            raise UserError(message[1].strip()) from error
        raise


def _write_history(folder: Path, plots: bool) -> dict[str, Any]:
    """From the last checkpoint, as the process that trained may be another. Gives that checkpoint's clock."""
    last = migrated(checkpoint.load_content(folder / runs.LAST))
    rows = last["callbacks"]["History"]["rows"]
    write_history(rows, folder / "metrics.csv")
    if plots and rows:
        plot_curves(rows, folder / "logs", folder / "plots/curves.png")
    return last["clock"]


def _if_whole(evaluation: Evaluation | None, images: int) -> Evaluation | None:
    """`trainer.limit_val_batches` makes validations of a part of val, which is not the run's score."""
    return evaluation if evaluation and evaluation.figures["images"] == images else None


def run_training(settings: TrainSettings, callbacks: Sequence[lightning.Callback] = ()) -> Run | None:
    """Gives None on the ranks that write nothing."""
    writes = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    slurm_job = slurm.job_mark(settings)
    if earlier := slurm.folder_before_requeue(settings):
        settings = replace(settings, resume=str(earlier / runs.LAST), output_dir=str(earlier))
    if writes:
        refuse_to_overwrite(settings)
    describe(settings, [])
    plan = TrainerPlan.of(settings)
    plan.callbacks += callbacks
    assembly = Assembly(settings, plan)
    settings, description, dataset, start = settle(settings)
    lightning.seed_everything(settings.seed, verbose=False)
    module, data = assembly.modules(settings, description, dataset, start)
    del start
    data.read_images(checks=writes)

    with ExitStack() as stack:
        folder = stack.enter_context(claimed_folder(settings)) if writes else Path()
        logger = stack.enter_context(opened_logger(settings, folder)) if writes else None
        loggers = [StepLog(folder, "logs"), logger] if logger else [StepLog(folder, "logs")]
        keeping = own.RunCheckpoints(folder, settings.save_minutes)
        trainer = plan.make_trainer(_callbacks(settings, plan, folder, keeping), loggers, folder)
        if writes:
            record = open_record(settings, folder, dataset, plan.machine, trainer, slurm_job)
            cost = measure_cost(module.detector, description.image_size)
            write_json(folder / "model.json", cost)
            size = f"{cost['parameters']:,} parameters, {cost['gflops']:.1f} GFLOPs"
            log.info("%s, %s on %s. Writing to %s", size, trainer.precision, record["hardware"], folder)
        _fit(trainer, module, data, settings.resume)
        if not writes:
            return None
        if not (folder / runs.LAST).exists():
            raise UserError("Nothing was trained: the `trainer` settings, or the checkpoint's length, leave no batch.")
        clock = _write_history(folder, settings.plots)
        if not (folder / runs.BEST).exists():
            shutil.copyfile(folder / runs.LAST, folder / runs.BEST)
        evaluation = None
        if trainer.limit_val_batches:
            known = _if_whole(keeping.best_evaluation, len(dataset.splits["val"]))
            evaluation = score_run(settings, folder, dataset, known, str(trainer.strategy.root_device))
        runs.write_record(folder, record | {"finished": True, "epochs": clock["epochs"], "steps": clock["steps"]})
        # Last, so that an upload that fails leaves a finished run.
        if evaluation:
            log_results(logger, evaluation, settings.logger, folder, cost)
    return Run(folder, folder / runs.BEST, read_json(folder / "metrics.json") if evaluation else {})


def train(*overrides: str, callbacks: Sequence[lightning.Callback] = ()) -> Run | None:
    """Trains as `lightning-det train` does with these words, and with these Lightning callbacks added.

    Gives the finished Run. With several devices, only the first rank's process gets it, and the others get None.
    """
    arguments = Arguments.parse([str(override) for override in overrides])
    if arguments.asks_for_sweep:
        raise UserError("lightning_det.train makes one run. Call it in a loop, or sweep with `lightning-det train -m`.")
    settings = training_settings(arguments)
    if settings.dry_run or arguments.show:
        raise UserError("dry_run and --cfg are for the command line.")
    return run_training(settings, callbacks)
