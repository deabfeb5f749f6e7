"""Reading another program's detections: a folder of VisDrone result files, or a COCO results JSON."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from lightning_det.data.archives import extracted
from lightning_det.data.formats import coco, visdrone
from lightning_det.data.formats.reading import number
from lightning_det.data.images import files_below
from lightning_det.data.records import Dataset, Split
from lightning_det.errors import UserError
from lightning_det.structures import Detections

log = logging.getLogger(__name__)
Found = dict[int, list[tuple[float, ...]]]


def _image_lookup(split: Split) -> dict[str, int]:
    """Images by name, with or without suffix and folder. A key that fits several images fits none."""
    owners = defaultdict(set)
    for index, image in enumerate(split):
        for key in (image.name, image.name.rpartition(".")[0], image.path.name, image.path.stem):
            owners[key].add(index)
    return {key: next(iter(indices)) for key, indices in owners.items() if len(indices) == 1}


def _from_folder(folder: Path, split: Split, classes: int) -> tuple[Found, set[str]]:
    images, strangers, unscored = _image_lookup(split), set(), 0
    found: Found = {}
    for file in files_below(folder, {".txt"}):
        index = images.get(file.relative_to(folder).with_suffix("").as_posix(), images.get(file.stem))
        if index is None:
            strangers.add(file.name)
        elif index in found:
            raise UserError(f"{file}: a second result file for {split[index].name}.")
        else:
            rows = visdrone.read_rows(file)
            found[index] = [(*box, score, category - 1) for _, box, score, category in rows if 1 <= category <= classes]
            unscored += len(rows) - len(found[index])
    if unscored:
        log.warning(
            "Passed over %d rows whose category is not from 1 to %d. Categories count from 1.", unscored, classes
        )
    return found, strangers


def _from_json(path: Path, dataset: Dataset, split: Split) -> tuple[Found, set[str]]:
    by_name = _image_lookup(split)
    by_id = {image.identifier: index for index, image in enumerate(split)} if dataset.format == "coco" else by_name
    labels = dataset.category_ids or {label + 1: label for label in range(len(dataset.class_names))}
    found, strangers = defaultdict(list), set()
    items = coco.entries(str(path), coco.read_json_file(path), "image_id", "category_id", "bbox", "score")
    for place, item in enumerate(items, 1):
        where = f"{path}, entry {place}"
        if item.get("category_name") in dataset.class_names:
            label = dataset.class_names.index(item["category_name"])
        elif (category := number(item["category_id"], where)) in labels:
            label = labels[int(category)]
        else:
            raise UserError(f"{where}: category {category:g} is not one of this dataset's ids, {sorted(labels)}.")
        name = str(item.get("file_name"))
        if (index := by_name.get(name, by_name.get(Path(name).name, by_id.get(str(item["image_id"]))))) is None:
            strangers.add(str(item["image_id"]))
        else:
            found[index].append((*coco.read_box(item["bbox"], where), number(item["score"], where), label))
    return found, strangers


def read_results(path: Path, dataset: Dataset, split: Split) -> list[Detections]:
    """One entry an image of the split, in the file's order. An image with no results has found nothing."""
    if not path.exists():
        raise UserError(f"results: {path} does not exist.")
    if path.suffix.lower() == ".zip":
        path = extracted(path)
    found, strangers = (
        _from_folder(path, split, len(dataset.class_names)) if path.is_dir() else _from_json(path, dataset, split)
    )
    if not found and (strangers or path.is_dir()):
        raise UserError(f"{path} has no results for any image of this split, such as {split[0].name}.")
    if strangers:
        log.warning(
            "Passed over the results for %d images that are not in this split, such as %s.",
            len(strangers),
            min(strangers),
        )
    if len(found) < len(split):
        log.warning(
            "%d of %d images have no results, so their objects count as missed.", len(split) - len(found), len(split)
        )
    tables = (np.array(found.get(index, []), np.float64).reshape(-1, 6) for index in range(len(split)))
    return [
        Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), dataset.class_names) for table in tables
    ]
