"""Pascal VOC: one XML file an image, in Annotations/ beside JPEGImages/ or next to the images."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from defusedxml import DefusedXmlException, ElementTree

from lightning_det.data.formats.reading import Rows, SplitBuilder, number, read_bytes, read_lines, split_named_in
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import Dataset
from lightning_det.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(root: Path) -> bool:
    return next(files_below(root, {".xml"}), None) is not None


def read_annotation(path: Path, classes: dict[str, int]) -> Rows:
    """New class names are added to `classes`. Coordinates are taken as written, as labelling tools mean them."""
    try:
        document = ElementTree.fromstring(read_bytes(path).lstrip())
    except DefusedXmlException as error:
        raise UserError(f"{path}: XML entities are not allowed.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not valid XML ({error}).") from error
    if document.tag.rpartition("}")[2] != "annotation":
        raise UserError(f"{path}: not a VOC file, whose outermost element is <annotation>.")
    width, height = (
        number(document.findtext(f"{{*}}size/{{*}}{side}") or 0, f"{path}, size") for side in ("width", "height")
    )
    rows = Rows(path, stated_size=(width, height))
    for index, item in enumerate(document.findall("{*}object"), 1):
        where = f"{path}, object {index}"
        values = {key: (item.findtext(f"{{*}}bndbox/{{*}}{key}") or "").strip() for key in CORNERS}
        values["name"] = (item.findtext("{*}name") or "").strip()
        if missing := [key for key, value in values.items() if not value]:
            raise UserError(f"{where}: <{missing[0]}> is missing.")
        difficult = (item.findtext("{*}difficult") or "").strip().lower() in ("1", "true")
        box = [number(values[key], where) for key in CORNERS]
        rows.add(f"object {index}", box, classes.setdefault(values["name"], len(classes)), difficult)
    return rows


def _listed_splits(root: Path) -> dict[str, str]:
    """Image stems by the lists in ImageSets/Main. Later lists win, so trainval yields to val."""
    splits: dict[str, str] = {}
    for folder in (root / "ImageSets/Main", *root.glob("*/ImageSets/Main")):
        for name, split in (("trainval", "train"), ("train", "train"), ("test", "test"), ("val", "val")):
            if (folder / f"{name}.txt").is_file():
                splits |= dict.fromkeys((Path(line).name for line in read_lines(folder / f"{name}.txt")), split)
    return splits


def read(root: Path, wanted: Collection[str]) -> Dataset:
    classes: dict[str, int] = {}
    # Every file is read, whatever its split: the class list is nowhere else.
    annotations = {path: read_annotation(path, classes) for path in files_below(root, {".xml"})}
    by_stem = defaultdict(list)
    for path in annotations:
        by_stem[path.stem].append(path)
    listed, used = _listed_splits(root), set()
    builders: dict[str, SplitBuilder] = defaultdict(SplitBuilder)
    for image in files_below(root, IMAGE_SUFFIXES):
        relative = image.relative_to(root)
        if any(part.startswith("Segmentation") for part in relative.parts):
            continue
        folder_split = split_named_in(relative.parent)
        candidates = [
            path
            for path in by_stem[image.stem]
            if split_named_in(path.relative_to(root).parent) in (folder_split, None)
        ]
        file = max(candidates, key=lambda path: _kinship(path, image), default=None)
        used.add(file)
        split = (
            listed.get(image.stem, listed.get(image.name))
            if listed
            else folder_split or split_named_in(Path(root.name)) or "train"
        )
        if split and split in wanted:
            inner = [
                part
                for part in relative.parts[:-1]
                if part not in ("JPEGImages", "images") and not split_named_in(Path(part))
            ]
            builders[split].add(image, "/".join([*inner, image.name]), annotations[file] if file else None)
    if builders:
        next(iter(builders.values())).add_orphans(set(annotations) - used)
    dataset = Dataset("voc", list(classes), {split: builder.finish() for split, builder in builders.items()})
    dataset.adopt_classes(sorted(classes))
    return dataset


def _kinship(annotation: Path, image: Path) -> tuple[int, int]:
    """Among files of one stem, an image's own shares the most folder names with it."""
    return len(set(annotation.parent.parts) & set(image.parent.parts)), len(os.path.commonpath([annotation, image]))
