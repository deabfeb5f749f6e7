"""Scoring a predictor on a split, and a finished run on its splits."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_det import runs
from lightning_det.building import modules_in
from lightning_det.data.loading import load_dataset
from lightning_det.data.records import Dataset
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.settings import SCORING_CONFIDENCE
from lightning_det.metrics.scoring import Evaluation
from lightning_det.reports.evaluation import score_predictor, write_evaluation

log = logging.getLogger(__name__)


def score_run(
    config: Mapping[str, Any], folder: Path, dataset: Dataset, known: Evaluation | None, device: str = "auto"
) -> Evaluation:
    """The best checkpoint on val, unless that is `known` from training, and on test if asked and labelled."""

    def best() -> Predictor:
        limit, trust = config["postprocess"]["max_detections"], modules_in(config["model"])
        return Predictor.load(
            folder / runs.BEST, device, config["precision"], trust, confidence=SCORING_CONFIDENCE, max_detections=limit
        )

    evaluation = known or score_predictor(best(), dataset, "val")
    write_evaluation(evaluation, "val", folder, config["plots"])
    if config["score_test"]:
        test = load_dataset(config["data"], [], ["test"])
        if "test" in test.splits and not test.splits["test"].ignored.all():
            write_evaluation(score_predictor(best(), test, "test"), "test", folder / "test", config["plots"])
        else:
            log.info("There is no labelled test split, so only val is scored.")
    return evaluation


def rescore_run(config: Mapping[str, Any], folder: Path) -> None:
    """Give a copy of a finished run another NMS, and score it again."""
    from lightning_det.checkpoint import load_checkpoint

    for name in (runs.BEST, runs.LAST):
        checkpoint = load_checkpoint(folder / name)
        checkpoint.description = replace(
            checkpoint.description, **{key: config["postprocess"][key] for key in ("nms", "iou")}
        )
        checkpoint.rest["config"]["postprocess"] = config["postprocess"]
        checkpoint.save(folder / name)
    score_run(config, folder, load_dataset(config["data"], ["val"]), None)
