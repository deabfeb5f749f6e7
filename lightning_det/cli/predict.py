"""`lightning-det predict`."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.settings.commands import PredictSettings


def run(words: Sequence[str]) -> None:
    settings = read_settings(PredictSettings, "predict", words)
    checkpoint, confidence = required("checkpoint", settings.checkpoint), settings.confidence
    if not (settings.source or settings.split):
        raise UserError("Give source=PATH, or a dataset's data.root=DIR split=test. See --help.")
    with loading_libraries():
        from lightning_det.inference.predictor import Predictor
        from lightning_det.inference.settings import SCORING_CONFIDENCE
        from lightning_det.inference.sources import Listing, find_sources, named_sources
        from lightning_det.inference.splits import dataset_for
        from lightning_det.inference.writers import Request
        from lightning_det.reports.annotating import predict_sources

        predictor, description = Predictor.load_described(
            checkpoint,
            confidence=confidence,
            multi_label=settings.multi_label,
            ground_resolution=settings.ground_resolution,
            **settings.predictor_options(),
        )
    category_ids = {}
    if settings.source:
        listing = find_sources(settings.source)
    else:
        split = required("split", settings.split)
        dataset = dataset_for(checkpoint, description, settings.data, split)
        category_ids, has_ids = dataset.category_ids, dataset.format == "coco"
        files = [(image.path, image.name, image.identifier if has_ids else None) for image in dataset.splits[split]]
        listing = Listing(named_sources(files), [])
        if settings.ground_resolution is None:
            # A dataset's images are run as `eval` runs them, georeferenced or not.
            predictor = predictor.with_settings(replace(predictor.settings, raster_tiling=predictor.settings.tiling))
    lowest = SCORING_CONFIDENCE if confidence is None else confidence
    request = Request(settings.formats, settings.annotate, settings.track, settings.frame_stride, lowest, category_ids)
    print(predict_sources(predictor, listing, settings.output_dir, request))
