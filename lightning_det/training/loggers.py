"""The step log that every run has, and Weights & Biases and TensorBoard."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

from lightning_det import runs
from lightning_det.data.images import read_image
from lightning_det.metrics.scoring import Evaluation
from lightning_det.reports.evaluation import COLUMNS, display_confidence, shown_images
from lightning_det.settings.training import LoggerSettings, TrainSettings
from lightning_det.training.wandb_login import can_upload

log = logging.getLogger(__name__)


class StepLog(CSVLogger):
    """logs/version_N/metrics.csv, which the curves are drawn from. Each resumption has a version of its own."""

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        # Lightning writes in the system's encoding, which may lack a class's name. metrics.csv has those figures.
        super().log_metrics({key: value for key, value in metrics.items() if key.count("/") < 2}, step)


def _wandb_logger(settings: TrainSettings, folder: Path) -> WandbLogger:
    uploads = not settings.logger.offline and can_upload()
    import wandb

    # Any other mode is the client's to choose.
    mode: Any = None
    if not uploads and wandb.setup().settings.mode != "disabled":
        mode = "offline"
        log.info("W&B is offline. To upload this run later: wandb sync %s/wandb/offline-run-*", folder)
    # A resumed run goes on under its id; an agent of a W&B sweep brings its own.
    id_file = folder / "wandb_id.txt"
    if not id_file.exists():
        id_file.write_text(os.environ.get("WANDB_RUN_ID") or os.urandom(6).hex())
    sweep = settings.sweep or {}
    run = wandb.init(
        project=settings.logger.project,
        entity=settings.logger.entity,
        name=sweep.get("row") or settings.name,
        group=settings.logger.group or sweep.get("name"),
        id=id_file.read_text(),
        resume="allow" if uploads else None,
        dir=folder.absolute(),
        mode=mode,
        config=settings.as_config(),
        reinit="finish_previous",
    )
    return WandbLogger(experiment=run)


@contextmanager
def opened_logger(settings: TrainSettings, folder: Path) -> Iterator[Any]:
    """The chosen logger, or None. A W&B run is closed on the way out, as failed if the block raised."""
    if settings.logger.name == "tensorboard":
        yield TensorBoardLogger(folder, name="tensorboard", version="", default_hp_metric=False)
    elif settings.logger.name == "wandb":
        logger = _wandb_logger(settings, folder)
        exit_code = 1
        try:
            yield logger
            exit_code = 0
        finally:
            logger.experiment.finish(exit_code)
    else:
        yield None


def _overlay(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, names: list[str]) -> dict[str, Any]:
    sides = ("minX", "minY", "maxX", "maxY")
    rows = [
        {
            "position": dict(zip(sides, box, strict=True)),
            "domain": "pixel",
            "class_id": label,
            "scores": {"score": score},
        }
        for box, label, score in zip(boxes.tolist(), labels.tolist(), scores.tolist(), strict=True)
    ]
    return {"box_data": rows, "class_labels": dict(enumerate(names))}


def log_results(
    logger: Any, evaluation: Evaluation, settings: LoggerSettings, folder: Path, cost: Mapping[str, Any]
) -> None:
    if not isinstance(logger, WandbLogger):
        return
    import wandb

    run, names, coco = logger.experiment, list(evaluation.class_names), evaluation.figures["coco"]
    overlays = []
    for index in shown_images(evaluation):
        record, found = evaluation.comparison.split[index], evaluation.detections[index]
        found = found[found.scores >= display_confidence(evaluation)]
        boxes, labels = record.objects()
        layers = {
            "predictions": _overlay(found.boxes, found.labels, found.scores, names),
            "truth": _overlay(boxes, labels, np.ones(len(labels)), names),
        }
        overlays.append(wandb.Image(read_image(record.path), boxes=layers, caption=record.name, file_type="jpg"))
    curves = {
        name: curve.tolist()
        for name, curve in zip(names, evaluation.precision_curves, strict=True)
        if not np.isnan(curve[0])
    }
    per_class = [[name, *(row[key] for key in COLUMNS)] for name, row in coco["per_class"].items()]
    recalls = np.linspace(0, 1, 101).tolist()
    table = wandb.Table(["class", *COLUMNS], data=per_class)
    plot = wandb.plot.line_series(recalls, list(curves.values()), list(curves), "Precision at IoU 0.5", "recall")
    run.log({"per_class": table, "precision_recall": plot, "predictions": overlays})
    run.summary.update({**cost, **{f"best/{key}": coco[key] for key in COLUMNS}})
    if settings.checkpoint:
        run.log_artifact(folder / runs.BEST, name=f"model-{run.id}", type="model")
