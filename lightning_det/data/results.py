"""Reading another program's detections: a folder of VisDrone result files, or a COCO results JSON."""

import logging
from collections import defaultdict
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.data.archives import extracted
from lightning_det.data.formats import coco, visdrone
from lightning_det.data.formats.layout import folded, written_parts
from lightning_det.data.formats.reading import number
from lightning_det.data.formats.yolo_names import is_names_file, names_in_file
from lightning_det.data.images import files_below, printable
from lightning_det.data.records import DROPPED, Dataset, Split, label_of
from lightning_det.errors import UserError
from lightning_det.structures import Detections

log = logging.getLogger(__name__)
Found = dict[int, list[tuple[float, ...]]]


class ImageLookup:
    """Finds an image by its name, with or without suffix, folders and leading zeros."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_ending: dict[str, set[int]] = defaultdict(set)
        self._by_number: dict[int, set[int]] = defaultdict(set)
        for index, image in enumerate(split):
            for name in (image.name, printable(image.name)):
                self._by_name[name].add(index)
                self._by_name[name.rpartition(".")[0]].add(index)
            for length in range(1, image.name.count("/") + 4):
                ending = folded("/".join(image.path.parts[-length:]))
                self._by_ending[ending].add(index)
                self._by_ending[ending.rpartition(".")[0]].add(index)
            if image.path.stem.isdecimal():
                self._by_number[int(image.path.stem)].add(index)

    def candidates(self, text: str) -> set[int]:
        parts = written_parts(text)
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            found = self._by_name.get(ending) or self._by_ending.get(folded(ending), set())
            if start:  # Without its folder, `a/1` must not pass for `b/1`.
                found = {index for index in found if self.split[index].name.count("/") <= ending.count("/")}
            if found:
                return found
        return self._by_number.get(int(text), set()) if text.isdecimal() and len(text) < 256 else set()

    def find(self, text: str, where: str) -> int | None:
        first, *others = sorted(self.candidates(text)) or [-1]
        if others:
            names = f"{self.split[first].name} and {self.split[others[0]].name}"
            raise UserError(f"{where}: '{text}' fits both {names}. Name the image with its folder and suffix.")
        return None if first < 0 else first


def _own_classes(dataset: Dataset) -> dict[str, int]:
    return dataset.own_classes or {name: label for label, name in enumerate(dataset.class_names)}


def _label_by_name(name: str, dataset: Dataset) -> int | None:
    """The name is a class's from after `data.classes`, or from before."""
    own = _own_classes(dataset)
    if (place := label_of(name, list(own))) is not None and name not in dataset.class_names:
        return list(own.values())[place]
    return label_of(name, dataset.class_names)


def _labels_of_categories(names: list[str] | None, used: set[int], dataset: Dataset) -> list[int]:
    """For categories 1, 2 and so on: by the results' own list of `names`, by VisDrone's, or in the dataset's order."""
    own = _own_classes(dataset)
    labels = [_label_by_name(name, dataset) for name in names or visdrone.CLASS_NAMES]
    known = {category for category, label in enumerate(labels, 1) if label is not None}
    if names is None:
        is_visdrone = all(label < 0 or label_of(name, visdrone.CLASS_NAMES) is not None for name, label in own.items())
        # A dataset of cars and vans may have results for 1 and 2, or for VisDrone's 4 and 5.
        fits_only_own = max(used, default=0) <= len(own) and not used <= known | {0, visdrone.OTHERS}
        if not is_visdrone or fits_only_own:
            return list(own.values())
    return [DROPPED if label is None else label for label in labels] if known else list(own.values())


def _from_folder(folder: Path, dataset: Dataset, split: Split) -> tuple[Found, set[str]]:
    files, images, strangers = list(files_below(folder, {".txt"})), ImageLookup(split), set()
    names = next((names_in_file(file) for file in files if is_names_file(file)), None)
    highest = max(visdrone.OTHERS, len(names or _own_classes(dataset)))
    rows = {}
    for file in filterfalse(is_names_file, files):
        index = images.find(file.relative_to(folder).with_suffix("").as_posix(), str(file))
        if index is None:
            strangers.add(file.name)
        elif index in rows:
            raise UserError(f"{file}: a second result file for {split[index].name}.")
        else:
            rows[index] = visdrone.read_rows(file, highest)
    labels = _labels_of_categories(names, {row[-1] for each in rows.values() for row in each}, dataset)
    found: Found = {
        index: [(*box, score, labels[category - 1]) for _, box, score, category in each if 1 <= category <= len(labels)]
        for index, each in rows.items()
    }
    if unscored := sum(map(len, rows.values())) - sum(map(len, found.values())):
        log.warning(
            "Passed over %d rows whose category is not from 1 to %d. Categories count from 1.", unscored, len(labels)
        )
    return found, strangers


def _images_of_items(path: Path, items: list[dict[str, Any]], dataset: Dataset, split: Split) -> list[int | None]:
    """By `file_name` where that is given. An `image_id` is a COCO dataset's own, unless more of them are names."""
    images = ImageLookup(split)
    written = [(str(item.get("file_name") or ""), coco.id_text(item["image_id"])) for item in items]
    by_id = {image.identifier: index for index, image in enumerate(split)} if dataset.format == "coco" else {}
    ids = {identifier for _, identifier in written}
    if sum(bool(images.candidates(identifier)) for identifier in ids) > len(ids & by_id.keys()):
        by_id = {}

    def image_of(name: str, identifier: str) -> int | None:
        if len(named := images.candidates(name)) == 1:
            return min(named)
        return by_id.get(identifier) if by_id else images.find(identifier, str(path))

    indices = {key: image_of(*key) for key in dict.fromkeys(written)}
    return [indices[key] for key in written]


def _from_json(path: Path, dataset: Dataset, split: Split) -> tuple[Found, set[str]]:
    items = coco.entries(str(path), coco.read_json_file(path), "image_id", "category_id", "bbox", "score")
    by_id = dataset.category_ids or dict(enumerate(_own_classes(dataset).values(), 1))
    names = {str(item["category_name"]) for item in items if item.get("category_name") is not None}
    by_name = {name: _label_by_name(name, dataset) for name in names}
    if dataset.unnamed_classes or all(label is None for label in by_name.values()):
        by_name = {}
    if unknown := sorted(name for name, label in by_name.items() if label is None):
        log.warning("Passed over the results for classes that the dataset doesn't have: %s.", ", ".join(unknown))
    found, strangers = defaultdict(list), set()
    for place, (item, index) in enumerate(zip(items, _images_of_items(path, items, dataset, split), strict=True), 1):
        where = f"{path}, entry {place}"
        if (name := str(item.get("category_name"))) in by_name:
            label = by_name[name]
        elif (category := number(item["category_id"], where)) in by_id:
            label = by_id[int(category)]
        else:
            raise UserError(f"{where}: category {category:g} is not one of this dataset's ids, {sorted(by_id)}.")
        if index is None:
            strangers.add(str(item["image_id"]))
        else:
            box, score = coco.read_box(item["bbox"], where), number(item["score"], where)
            found[index].append((*box, score, DROPPED if label is None else label))
    return found, strangers


def read_results(path: Path, dataset: Dataset, split: Split) -> list[Detections]:
    """One entry an image of the split, in the file's order. An image with no results has found nothing."""
    if not path.exists():
        raise UserError(f"results: {path} does not exist.")
    if path.suffix.lower() == ".zip":
        path = extracted(path)
    found, strangers = (_from_folder if path.is_dir() else _from_json)(path, dataset, split)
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
    tables = (table[table[:, 5] >= 0] for table in tables)
    return [
        Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), dataset.class_names) for table in tables
    ]
