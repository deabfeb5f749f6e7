"""`lightning-det predict`."""

from collections.abc import Sequence
from pathlib import Path

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.outputs import output_folder
from lightning_det.settings.commands import PredictSettings


def run(words: Sequence[str]) -> None:
    settings = read_settings(PredictSettings, "predict", words)
    checkpoint = required("checkpoint", settings.checkpoint)
    with loading_libraries():
        from lightning_det.data.loading import load_dataset
        from lightning_det.inference.predictor import Predictor
        from lightning_det.inference.settings import PREDICT_CONFIDENCE, SCORING_CONFIDENCE
        from lightning_det.inference.sources import find_sources, named_sources
        from lightning_det.inference.writers import SCORED_FORMATS, ResultWriter
        from lightning_det.reports.annotating import ANNOTATED, predict_sources

        formats, confidence = settings.formats, settings.confidence
        lowest = SCORING_CONFIDENCE if confidence is None and set(formats) & set(SCORED_FORMATS) else confidence
        if not (settings.source or settings.split):
            raise UserError("Give source=PATH, or a dataset's data.root=DIR split=test. See --help.")
        predictor = Predictor.load(checkpoint, confidence=lowest, **settings.predictor_options())
    category_ids = {}
    if settings.source:
        own = Path(settings.output_dir).expanduser() / ANNOTATED if settings.output_dir else None
        sources = find_sources(settings.source, own)
    else:
        split = required("split", settings.split)
        dataset = load_dataset(settings.data, [split])
        dataset.adopt_classes(predictor.class_names)
        category_ids, images = dataset.category_ids, dataset.splits[split]
        sources = named_sources((x.path, x.name, x.identifier if dataset.format == "coco" else None) for x in images)
    folder = output_folder(settings.output_dir, "predict")
    shown = PREDICT_CONFIDENCE if confidence is None else confidence
    with ResultWriter(folder, formats, predictor.class_names, shown, category_ids) as writer:
        print(predict_sources(predictor, sources, writer, settings.annotate))
