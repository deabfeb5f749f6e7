"""YOLO: a text file of normalised rows for each image, with or without a file that describes the dataset."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lightning_det.data.formats.layout import descend, folded, is_role, split_named_in, split_of_word, words_of
from lightning_det.data.formats.listing import PICTURE_SUFFIXES, Listing, splits_by_folder
from lightning_det.data.formats.pairing import Pairing
from lightning_det.data.formats.reading import Rows, has_yolo_rows, number_rows, read_lines
from lightning_det.data.formats.yolo_names import (
    NAMES_SUFFIXES,
    Classes,
    is_names_file,
    names_in_file,
    names_in_yaml,
)
from lightning_det.data.formats.yolo_paths import (
    YAML_SUFFIXES,
    Locator,
    description_files,
    list_files,
    read_description,
    stated_sources,
)
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import Dataset
from lightning_det.errors import UserError

# A normalised box may overhang the image, but not by a whole image.
LARGEST_NORMALISED = 2
FILES_SAMPLED = 200
_SUFFIXES = PICTURE_SUFFIXES | NAMES_SUFFIXES | {".txt"}


def recognises(root: Path) -> bool:
    if description_files(root):
        return True
    sample = islice(files_below(root, {".txt"}), FILES_SAMPLED)
    return any(has_yolo_rows(file) or "labels" in map(folded, file.relative_to(root).parts) for file in sample)


def read_labels(path: Path, labels: Sequence[int], keypoints: bool = False) -> Rows:
    """`labels` has the dataset's label for each class number."""
    rows = Rows(path, normalised=True)
    for line, (label, *values) in number_rows(path):
        where = f"{path}, line {line}"
        values = values[:4] if keypoints else values
        if len(values) == 4:
            x, y, width, height = values
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:
            box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        else:
            raise UserError(
                f"{where}: {len(values) + 1} values, but a row is a class and then x, y, width, height or a polygon."
            )
        if not (0 <= label < len(labels) and label.is_integer()):
            raise UserError(f"{where}: class {label:g} is not one of 0 to {len(labels) - 1}.")
        if max(map(abs, values)) > LARGEST_NORMALISED:
            raise UserError(
                f"{where}: coordinates must be fractions of the image, from 0 to 1. These look like pixels."
            )
        rows.add(line, box, labels[int(label)])
    return rows


def _images_of(source: Path, locator: Locator, listing: Listing) -> list[Path]:
    if source.is_dir():
        return list(files_below(source, IMAGE_SUFFIXES))
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return [source]
    locator = Locator([source.parent, *locator.bases])
    found = [(line, locator.find(line.strip('"'))) for line in read_lines(source) if not line.startswith("# ")]
    if found and not any(image for _, image in found):
        raise UserError(f"{source}: none of the listed images, such as '{found[0][0]}', exists.")
    for line in [line for line, image in found if image is None]:
        listing.note("listed_image_missing", source, line)
    return [image for _, image in found if image]


def _stated_images(
    path: Path, description: dict[str, Any], sources: dict[str, list[str]], wanted: Collection[str], listing: Listing
) -> dict[str, list[Path]]:
    locator = Locator.of(listing.root, description)
    images: dict[str, list[Path]] = defaultdict(list)
    # Roboflow and Darknet's templates name splits that were never made.
    names_too_many = "roboflow" in description or path.suffix.lower() not in YAML_SUFFIXES
    for split, text in [(split, text) for split, texts in sources.items() for text in texts]:
        try:
            if source := locator.find(text):
                images[split] += _images_of(source, locator, listing)
            elif split == "test" or (split == "val" and names_too_many):
                listing.note("split_not_found", path, f"`{split}` names '{text}'")
            else:
                raise UserError(f"{path}: `{split}` names '{text}', which does not exist, nor does any end of it here.")
        except UserError:
            if split in wanted:
                raise
    return images


def _home_of(folder: Path, root: Path) -> Path:
    """The folder that holds this folder of images, its labels and the other splits. It is never above the root."""
    if not folder.is_relative_to(root):
        return folder
    while folder != root and (
        folder.parent == root
        or split_named_in(Path(folder.name))
        or all(map(is_role, words_of(folder.name)))
        or "images" in map(folded, folder.relative_to(root).parts)
    ):
        folder = folder.parent
    return folder


def _usual_label_folder(folder: Path) -> Path | None:
    parts = list(folder.parts)
    places = [place for place, part in enumerate(parts) if folded(part) == "images"]
    return descend(Path(*parts[: places[-1]]), ["labels", *parts[places[-1] + 1 :]]) if places else None


def _files_around(images: list[Path], root: Path) -> list[Path]:
    """The dataset's files, without a search of all that lies beside a YAML file in some project's folder."""
    folders = list(dict.fromkeys(image.parent for image in images))
    homes = sorted({_home_of(folder, root) for folder in folders})
    outermost = [home for home in homes if not set(home.parents).intersection(homes)]
    files = [file for home in outermost for file in files_below(home, _SUFFIXES)]
    seen = {os.path.dirname(file) for file in files}
    for folder in filter(None, (*folders, *map(_usual_label_folder, folders))):
        if str(folder) not in seen:
            files += files_below(folder, {".txt"})
    return list(dict.fromkeys([*files, *filter(is_names_file, root.iterdir())]))


def _classes(path: Path, description: dict[str, Any], files: list[Path], pairing: Pairing) -> Classes:
    stated, used = description.get("names"), {file.parent for file in pairing.labels.values()}
    # The list that train follows gives the order.
    folders = sorted(used, key=lambda folder: (split_named_in(folder) != "train", folder))
    if isinstance(stated, str) and (file := Locator([path.parent]).find(stated)) and file.is_file():
        return Classes.stated(names_in_file(file), folders)
    if stated is not None and path.suffix.lower() in YAML_SUFFIXES:
        return Classes.stated(names_in_yaml(path, description), folders)
    return Classes.from_files(list(filter(is_names_file, files)), folders)


def _pair(images: list[Path], files: list[Path]) -> Pairing:
    pairing = Pairing(images, (file for file in files if file.suffix.lower() == ".txt"), "labels")
    used_folders = {file.parent for file in pairing.labels.values()}

    def holds_labels(file: Path) -> bool:
        return has_yolo_rows(file) or (file.parent in used_folders and not file.stat().st_size)

    # Notes, lists and class names are text files too.
    pairing.unused = dict.fromkeys(filter(holds_labels, pairing.unused))
    return pairing


def _named(images: list[Path]) -> list[tuple[Path, str]]:
    common = os.path.commonpath({os.path.dirname(image) for image in images}) if images else ""
    return [(image, str(image)[len(common) :].replace(os.sep, "/").lstrip("/")) for image in images]


def read(root: Path, wanted: Collection[str]) -> Dataset:
    path, *others = description_files(root) or [root]
    if others:
        raise UserError(f"{root} holds several files that describe a dataset. Name one, as in data.root={path}.")
    description = read_description(path) if path.is_file() else {}
    listing = Listing(path.parent if path.is_file() else root)
    if sources := stated_sources(path, description) or list_files(listing.root):
        splits = _stated_images(path, description, sources, wanted, listing)
        images = [image for listed in splits.values() for image in listed]
        files = _files_around(images, listing.root)
        pairing = _pair(images, files)
    else:
        listing.root = root if root.is_dir() else listing.root
        # `test2017` is a split, but `drone_test` is somebody's first dataset.
        if not all(split_of_word(word) or is_role(word) or word.isdigit() for word in words_of(listing.root.name)):
            listing.whole_split = "train"
        files = list(files_below(listing.root, _SUFFIXES))
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        pairing = _pair(images, files)
        splits = splits_by_folder(images, pairing, listing.root)

    classes, keypoints = _classes(path, description, files, pairing), "kpt_shape" in description
    for split, listed in splits.items():
        listing.add_paired(
            split, _named(listed), pairing, lambda file: read_labels(file, classes.labels[file.parent], keypoints)
        )
    listing.note_unused((file for file in files if file.suffix.lower() in PICTURE_SUFFIXES), pairing)
    dataset = Dataset("yolo", classes.names, listing.build(wanted), unnamed_classes=not classes.names)
    if dataset.unnamed_classes:
        count = max((split.labels.max(initial=0) for split in dataset.splits.values()), default=0) + 1
        dataset.class_names = [str(label) for label in range(count)]
    return dataset
