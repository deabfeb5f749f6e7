"""`lightning_det.evaluate`, which the `eval` command calls."""

import logging
from pathlib import Path
from typing import Any

from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.composing import command_settings
from lightning_det.data.loading import load_dataset, require_labels
from lightning_det.data.results import read_results
from lightning_det.errors import UserError
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.splits import dataset_for
from lightning_det.metrics import scoring
from lightning_det.outputs import writing
from lightning_det.reports.evaluation import evaluation_files, score_predictor, write_evaluation
from lightning_det.settings.commands import EvalSettings

log = logging.getLogger(__name__)


def _scored_checkpoint(checkpoint: str, settings: EvalSettings) -> scoring.Evaluation:
    options = settings.predictor_options()
    predictor, description = Predictor.load_described(checkpoint, confidence=settings.confidence, **options)
    dataset = dataset_for(checkpoint, description, settings.data, settings.split)
    return score_predictor(predictor, dataset, settings.split)


def _scored_results(results: str, settings: EvalSettings) -> scoring.Evaluation:
    dataset = load_dataset(settings.data, [settings.split])
    split = require_labels(dataset, settings.split)
    detections = read_results(Path(results).expanduser(), dataset, split)
    return scoring.evaluate(dataset, split, detections, settings.max_detections)


def evaluate(*overrides: str) -> dict[str, Any]:
    """Scores `checkpoint=` or `results=`, given the words of `lightning-det eval`, and returns metrics.json's content.

    For example: `evaluate("checkpoint=best.ckpt", "data.root=cars")["coco"]["ap50"]`.
    """
    settings = command_settings(EvalSettings, "eval", Arguments.parse(overrides))
    if bool(settings.checkpoint) == bool(settings.results):
        raise UserError("Give either checkpoint=FILE or results=PATH.")
    with writing(settings.output_dir, "eval", evaluation_files(settings.plots)) as output:
        if settings.checkpoint:
            evaluation = _scored_checkpoint(settings.checkpoint, settings)
        else:
            evaluation = _scored_results(str(settings.results), settings)
        figures = write_evaluation(evaluation, settings.split, output.work, settings.plots)
    log.info("Written to %s", output.folder)
    return figures
