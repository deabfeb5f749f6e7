"""Weights & Biases and TensorBoard, beside the metrics.csv that every run has."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

from lightning_det import runs
from lightning_det.data.images import read_image
from lightning_det.errors import import_extra
from lightning_det.metrics.scoring import Evaluation
from lightning_det.reports.evaluation import COLUMNS, display_confidence, shown_images
from lightning_det.training.wandb_login import is_logged_in

log = logging.getLogger(__name__)


def _wandb_logger(config: Mapping[str, Any], folder: Path) -> WandbLogger:
    logged_in = is_logged_in()
    import wandb

    settings, sweep = config["logger"], config.get("sweep") or {}
    mode = "offline" if settings["offline"] or not logged_in else os.environ.get("WANDB_MODE", "online")
    if mode == "offline":
        log.info("W&B is offline. To upload this run later: wandb sync %s/wandb/offline-run-*", folder)
    # A resumed run goes on under its id; an agent of a W&B sweep brings its own.
    id_file = folder / "wandb_id.txt"
    if not id_file.exists():
        id_file.write_text(os.environ.get("WANDB_RUN_ID") or os.urandom(6).hex())
    run = wandb.init(
        project=settings["project"],
        entity=settings["entity"],
        name=sweep.get("row") or config["name"],
        group=settings["group"] or sweep.get("name"),
        id=id_file.read_text(),
        resume="allow" if mode == "online" else None,
        dir=folder,
        mode=mode,  # type: ignore[arg-type]
        config=dict(config),
        reinit="finish_previous",
    )
    return WandbLogger(experiment=run)


@contextmanager
def opened_logger(config: Mapping[str, Any], folder: Path) -> Iterator[Any]:
    """The chosen logger, or None. A W&B run is closed on the way out, as failed if the block raised."""
    kind = config["logger"]["name"]
    if kind == "tensorboard":
        import_extra("tensorboard", "tensorboard")
        yield TensorBoardLogger(folder, name="tensorboard", version="", default_hp_metric=False)
    elif kind == "wandb":
        logger, exit_code = _wandb_logger(config, folder), 1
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
    logger: Any, evaluation: Evaluation, config: Mapping[str, Any], folder: Path, cost: Mapping[str, Any]
) -> None:
    if not isinstance(logger, WandbLogger):
        return
    import wandb

    run, names, coco = logger.experiment, list(evaluation.class_names), evaluation.figures["coco"]
    overlays = []
    for index in shown_images(evaluation):
        record, found = evaluation.comparison.split[index], evaluation.detections[index]
        found, (boxes, labels) = found[found.scores >= display_confidence(evaluation)], record.objects()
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
    if config["logger"]["checkpoint"]:
        run.log_artifact(folder / runs.BEST, name=f"model-{run.id}", type="model")
