"""Pascal VOC: one XML file an image, in Annotations/ beside JPEGImages/ or next to the images."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from lightning_det.data.formats.layout import folded, split_named_in, split_of_word, words_of, written_parts
from lightning_det.data.formats.listing import PICTURE_SUFFIXES, UNASSIGNED, Listing, splits_by_folder
from lightning_det.data.formats.pairing import Pairing
from lightning_det.data.formats.reading import (
    LABEL_STUDIO,
    Rows,
    around_rotated,
    first_bytes,
    number,
    read_bytes,
    read_lines,
)
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import Dataset
from lightning_det.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
FILES_SAMPLED = 200


def _is_annotation(path: Path) -> bool:
    """GIS programs and cameras leave XML files beside images too."""
    return bool(re.search(rb"<(\w+:)?annotation[\s>/]", first_bytes(path)))


def recognises(root: Path) -> bool:
    return any(map(_is_annotation, islice(files_below(root, {".xml"}), FILES_SAMPLED)))


def _rotation(item: Element, where: str) -> float:
    """CVAT writes the box before its turn, and the angle as an attribute."""
    for attribute in item.findall("{*}attributes/{*}attribute"):
        if attribute.findtext("{*}name") == "rotation":
            return number(attribute.findtext("{*}value") or 0, where)
    return 0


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
    rows = Rows(path, stated_size=(width, height), upright=document.findtext("{*}owner/{*}name") == LABEL_STUDIO)
    for index, item in enumerate(document.findall("{*}object"), 1):
        where = f"{path}, object {index}"
        values = {key: (item.findtext(f"{{*}}bndbox/{{*}}{key}") or "").strip() for key in CORNERS}
        values["name"] = (item.findtext("{*}name") or "").strip()
        if missing := [key for key, value in values.items() if not value]:
            raise UserError(f"{where}: <{missing[0]}> is missing.")
        difficult = (item.findtext("{*}difficult") or "").strip().lower() in ("1", "true")
        box = around_rotated([number(values[key], where) for key in CORNERS], _rotation(item, where))
        rows.add(f"object {index}", box, classes.setdefault(values["name"], len(classes)), difficult)
    return rows


def _home_of_list(file: Path) -> Path | None:
    """The folder whose ImageSets or ImageSets/Main holds this list."""
    folder = file.parent.parent if folded(file.parent.name) == "main" else file.parent
    return folder.parent if folded(folder.name) == "imagesets" else None


def _splits_of_lists(files: list[Path]) -> dict[Path, str]:
    """The lists that count. Those by class, such as `car_val`, only repeat a plain one such as `val`."""
    plain = {file: split for file in files if (split := split_of_word(folded(file.stem)))}
    splits = {}
    for file in files:
        # The last word comes first, as `train` is also a class.
        last_word = (words_of(file.stem) or [""])[-1]
        split = split_of_word(last_word) or split_named_in(Path(file.name)) or UNASSIGNED
        if file in plain or split not in plain.values():
            splits[file] = split
    return splits


def _listed_images(lists: list[Path], images: list[Path], listing: Listing) -> dict[str, list[Path]]:
    by_name = defaultdict(list)
    for image in images:
        by_name[folded(image.stem)].append(image)
        by_name[folded(image.name)].append(image)
    members: dict[str, set[Path]] = defaultdict(set)
    combined: set[Path] = set()
    for file, split in _splits_of_lists(lists).items():
        home = _home_of_list(file) or listing.root
        for line in read_lines(file):
            *folders, name = written_parts(line) or [""]
            # A list by class ends each line with 1, 0 or -1.
            found = by_name.get(folded(name)) or by_name.get(folded(re.sub(r"\s+-?[01]$", "", name)), [])
            found = [image for image in found if image.is_relative_to(home)] or found
            found = [image for image in found if folders and image.parent.name == folders[-1]] or found
            (combined if "trainval" in folded(file.stem) else members[split]).update(found)
            if not found:
                listing.note("listed_image_missing", file, line)
    members["train"] |= combined - members["val"] - members["test"]
    return {split: [image for image in images if image in chosen] for split, chosen in members.items()}


def _name(relative: Path) -> str:
    folders = [part for part in relative.parts[:-1] if part not in ("JPEGImages", "images")]
    return "/".join([*(part for part in folders if not split_named_in(Path(part))), relative.name])


def _is_mask(relative: Path) -> bool:
    return any(part.startswith("Segmentation") for part in relative.parts)


def read(root: Path, wanted: Collection[str]) -> Dataset:
    files = list(files_below(root, PICTURE_SUFFIXES | {".xml", ".txt"}))
    pictures = [f for f in files if f.suffix.lower() in PICTURE_SUFFIXES and not _is_mask(f.relative_to(root))]
    images = [file for file in pictures if file.suffix.lower() in IMAGE_SUFFIXES]
    xml_files = [file for file in files if file.suffix.lower() == ".xml" and not file.name.endswith(".aux.xml")]
    pairing, listing = Pairing(images, xml_files, "annotations"), Listing(root)
    pairing.unused = dict.fromkeys(filter(_is_annotation, pairing.unused))
    lists = [file for file in files if file.suffix.lower() == ".txt" and _home_of_list(file)]
    lists = [file for file in lists if folded(file.parent.name) == "main"] or lists
    if any(split_named_in(Path(file.name)) for file in lists):
        splits = _listed_images(lists, images, listing)
    else:
        splits = splits_by_folder(images, pairing, root)

    classes: dict[str, int] = {}
    # Every file is read, whatever its split: the class list is nowhere else.
    annotations = {file: read_annotation(file, classes) for file in pairing.labels.values()}
    for split, members in splits.items():
        named = [(image, _name(image.relative_to(root))) for image in members]
        listing.add_paired(split, named, pairing, annotations.__getitem__)
    listing.note_unused(pictures, pairing)
    dataset = Dataset("voc", list(classes), listing.build(wanted))
    dataset.adopt_classes(sorted(classes))
    return Dataset("voc", dataset.class_names, dataset.splits)
