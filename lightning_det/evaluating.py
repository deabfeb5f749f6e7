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
from lightning_det.metrics import scoring
from lightning_det.outputs import output_folder
from lightning_det.reports.evaluation import score_predictor, write_evaluation
from lightning_det.settings.commands import EvalSettings

log = logging.getLogger(__name__)


def evaluate(*overrides: str) -> dict[str, Any]:
    """Scores `checkpoint=` or `results=` as `lightning-det eval` does, and returns the content of metrics.json."""
    settings = command_settings(EvalSettings, "eval", Arguments.parse(overrides))
    if bool(settings.checkpoint) == bool(settings.results):
        raise UserError("Give either checkpoint=FILE or results=PATH.")
    predictor = None
    if settings.checkpoint:
        predictor = Predictor.load(settings.checkpoint, confidence=settings.confidence, **settings.predictor_options())
    dataset = load_dataset(settings.data, [settings.split])
    split = require_labels(dataset, settings.split)
    folder = output_folder(settings.output_dir, "eval")
    if predictor:
        evaluation = score_predictor(predictor, dataset, settings.split)
    else:
        detections = read_results(Path(str(settings.results)).expanduser(), dataset, split)
        evaluation = scoring.evaluate(dataset, split, detections, settings.max_detections)
    write_evaluation(evaluation, settings.split, folder, settings.plots)
    log.info("Written to %s", folder)
    return evaluation.figures
