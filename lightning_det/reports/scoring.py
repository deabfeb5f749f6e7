"""Scoring a predictor on a split, and a finished run on its splits."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

from lightning_det import runs
from lightning_det.building import modules_in
from lightning_det.data.loading import load_dataset
from lightning_det.data.records import Dataset
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.settings import SCORING_CONFIDENCE
from lightning_det.inference.splits import dataset_for
from lightning_det.metrics.scoring import Evaluation
from lightning_det.reports.evaluation import score_predictor, write_evaluation
from lightning_det.settings.training import TrainSettings

log = logging.getLogger(__name__)


def score_run(
    settings: TrainSettings, folder: Path, dataset: Dataset, known: Evaluation | None, device: str = "auto"
) -> Evaluation:
    """The best checkpoint on val, unless that is `known` from training, and on test if asked and labelled."""

    def best() -> Predictor:
        limit, trust = settings.postprocess.max_detections, modules_in(asdict(settings.model))
        return Predictor.load(
            folder / runs.BEST, device, settings.precision, trust, confidence=SCORING_CONFIDENCE, max_detections=limit
        )

    evaluation = known or score_predictor(best(), dataset, "val")
    write_evaluation(evaluation, "val", folder, settings.plots)
    if settings.score_test:
        test = load_dataset(settings.data, [], ["test"])
        if "test" in test.splits and not test.splits["test"].ignored.all():
            write_evaluation(score_predictor(best(), test, "test"), "test", folder / "test", settings.plots)
        else:
            log.info("There is no labelled test split, so only val is scored.")
    return evaluation


def rescore_run(settings: TrainSettings, folder: Path) -> None:
    """Give a copy of a finished run another NMS, and score it again."""
    from lightning_det.checkpoint import load_checkpoint

    for name in (runs.BEST, runs.LAST):
        checkpoint = load_checkpoint(folder / name)
        checkpoint.description = replace(
            checkpoint.description, nms=settings.postprocess.nms, iou=settings.postprocess.iou
        )
        checkpoint.rest["config"]["postprocess"] = asdict(settings.postprocess)
        checkpoint.save(folder / name)
    score_run(
        settings, folder, dataset_for(str(folder / runs.BEST), checkpoint.description, settings.data, "val"), None
    )
