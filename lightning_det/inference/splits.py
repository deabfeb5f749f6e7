"""A dataset as a trained model knows it: with the classes and the validation images of its run."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lightning_det.data.classes import choose_classes
from lightning_det.data.loading import load_dataset, version_1_held_out
from lightning_det.data.records import Dataset, label_of
from lightning_det.description import Description
from lightning_det.errors import UserError
from lightning_det.settings.data import DataSettings

log = logging.getLogger(__name__)


def _training_data(checkpoint: str) -> dict[str, Any]:
    """The `data` settings of the checkpoint's run. Exports and others' weights have none."""
    if Path(checkpoint).suffix != ".ckpt":
        return {}
    from lightning_det.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint).rest.get("config", {}).get("data", {})


def dataset_for(checkpoint: str, description: Description, settings: DataSettings, split: str) -> Dataset:
    """The split, numbered as the model's classes are. Where val is cut from train, it is the cut that the run made."""
    training_data = cache(lambda: _training_data(checkpoint))
    dataset = load_dataset(settings, [split], held_out=description.held_out)
    # Checkpoints from before the pixel rule don't list their held-out images either, only how they were chosen.
    predates_list = description.deep_pixels == "top_byte" and not description.held_out
    if dataset.held_out and predates_list and training_data():
        cut = {key: training_data()[key] for key in ("val_fraction", "split_seed")}
        dataset = load_dataset(settings, [split], held_out=version_1_held_out(replace(settings, **cut)))

    fits = all(label_of(name, description.class_names) is not None for name in dataset.class_names)
    if not fits and settings.classes is None and (choice := training_data().get("classes")):
        # A choice that names classes which this dataset lacks was made for another, and is no help here.
        with suppress(UserError):
            choose_classes(dataset, choice)
            log.info("Keeping and merging classes as the run did: %s", choice)
    dataset.adopt_classes(description.class_names)
    return dataset
