"""COCO JSON, laid out as COCO, Roboflow, CVAT or Label Studio do."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from lightning_det.data.formats.coco_images import ImageFinder
from lightning_det.data.formats.layout import SPLITS, folded, split_named_in, written_parts
from lightning_det.data.formats.listing import UNASSIGNED, Entry, Listing
from lightning_det.data.formats.reading import LABEL_STUDIO, Rows, around_rotated, first_bytes, number, read_bytes
from lightning_det.data.images import files_below
from lightning_det.data.records import Dataset, Finding
from lightning_det.errors import UserError

MAX_JSON_BYTES = 2 * 2**30
# A file of another split is read too, for its classes and to see that no image is in both, if it is no larger.
QUICK_JSON_BYTES = 32 * 2**20
DEEPEST_FOLDER = 2
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
NOT_COCO = "not a COCO dataset, which has `images`, `annotations` and `categories`"
Document = dict[str, Any]


def read_json_file(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON in UTF-8 ({error}).") from error


def _files(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    near_top = [
        path for path in files_below(root, {".json"}) if len(path.relative_to(root).parts) <= DEEPEST_FOLDER + 1
    ]
    # Label Studio's YOLO export has a notes.json.
    return [path for path in near_top if not path.name.startswith(_OTHER_TASKS) and path.name != "notes.json"]


def _is_coco(path: Path) -> bool:
    return bool(re.search(rb'"(images|annotations|categories)"\s*:\s*\[|"licenses"\s*:', first_bytes(path)))


def recognises(root: Path) -> bool:
    return any(map(_is_coco, _files(root)))


def entries(where: str, items: Any, *keys: str) -> list[dict[str, Any]]:
    """The list's objects, each checked to have these keys."""
    if not isinstance(items, list):
        raise UserError(f"{where}: expected a list.")
    for index, item in enumerate(items, 1):
        if missing := [key for key in keys if not isinstance(item, dict) or item.get(key) is None]:
            raise UserError(f"{where}, entry {index}: `{missing[0]}` is missing.")
    return items


def read_box(value: Any, where: str) -> tuple[float, ...]:
    if not isinstance(value, list) or len(value) != 4:
        raise UserError(f"{where}: `bbox` must be [x, y, width, height].")
    x, y, width, height = (number(item, where) for item in value)
    return x, y, x + width, y + height


def _categories(path: Path, document: dict[str, Any]) -> dict[int, str]:
    categories = entries(f"{path}, categories", document.get("categories"), "id", "name")
    used = {str(item["category_id"]) for item in document["annotations"]}
    parents = {str(category.get("supercategory")) for category in categories}
    names = {
        int(number(category["id"], f"{path}, categories")): str(category["name"]).strip()
        for category in categories
        # Roboflow lists the project's own name first, as the parent of the real classes.
        if category.get("supercategory") != "none"
        or str(category["name"]) not in parents
        or str(category["id"]) in used
    }
    if len({str(category["id"]) for category in categories}) < len(categories):
        raise UserError(f"{path}: two categories have the same id.")
    return dict(sorted(names.items()))


def _is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).lower() not in ("0", "false")


def _rows(path: Path, document: Document, image: Document, items: list[Document], labels: dict[int, int]) -> Rows:
    where, info = f"{path}, image {image['id']}", document.get("info")
    size = number(image.get("width") or 0, where), number(image.get("height") or 0, where)
    upright = isinstance(info, dict) and info.get("contributor") == LABEL_STUDIO
    rows = Rows(path, stated_size=size, subject=str(image["file_name"]), upright=upright)
    for item in items:
        place = f"annotation {item['id']}"
        where = f"{path}, {place}"
        if (category := number(item["category_id"], where)) not in labels:
            raise UserError(f"{where}: category {category:g} is not among `categories`.")
        box: Any = read_box(item["bbox"], where)
        # CVAT writes the box before its turn, and the angle as an attribute.
        if isinstance(attributes := item.get("attributes"), dict):
            box = around_rotated(box, number(attributes.get("rotation") or 0, where))
        rows.add(place, box, labels[int(category)], _is_set(item.get("iscrowd")) or _is_set(item.get("ignore")))
    return rows


def id_text(value: Any) -> str:
    """An id as text. Tables with gaps turn 7 into 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _annotations_by_image(path: Path, document: Document) -> dict[str, list[Document]]:
    items: dict[str, list[Document]] = {}
    for image in document["images"]:
        if id_text(image["id"]) in items:
            raise UserError(f"{path}, image {image['id']}: two images have this id.")
        items[id_text(image["id"])] = []
    for index, item in enumerate(document["annotations"], 1):
        item.setdefault("id", index)
        if (own := items.get(id_text(item["image_id"]))) is None:
            raise UserError(f"{path}, annotation {item['id']}: image {item['image_id']} is not among `images`.")
        own.append(item)
    return items


def _list_images(
    path: Path, document: Document, split: str, labels: dict[int, int], finder: ImageFinder, listing: Listing
) -> None:
    images, items = document["images"], _annotations_by_image(path, document)
    files = finder.find_all(path, split, [str(image["file_name"]) for image in images])
    if images and not any(files):
        raise UserError(
            f"{path}: none of its images, such as '{images[0]['file_name']}', is in {finder.root} or below."
        )
    if shared := {entry.path for entry in listing.entries[split]}.intersection(files):
        raise UserError(f"{path}: another file of its split labels {min(shared)} too. Keep one of the two.")
    for image, file in zip(images, files, strict=True):
        written, identifier = Path(*written_parts(str(image["file_name"]))), id_text(image["id"])
        if file is None:
            listing.findings[split].append(Finding("labels_without_image", str(path), f"image {written}"))
            continue
        is_foreign = written.is_absolute() or ".." in written.parts or ":" in written.parts[0]
        read_labels = partial(_rows, path, document, image, items[identifier], labels)
        name = written.name if is_foreign else written.as_posix()
        listing.entries[split].append(Entry(file, name, read_labels if document["annotations"] else None, identifier))


def _document(path: Path) -> Document | None:
    """None for other programs' JSON."""
    document = read_json_file(path)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return None
    entries(f"{path}, images", document["images"], "id", "file_name")
    entries(f"{path}, annotations", document.setdefault("annotations", []), "image_id", "category_id", "bbox")
    return document


def _files_to_read(files: dict[Path, str], wanted: Collection[str]) -> dict[Path, str]:
    """In the order of the splits, and without a large train file that only `eval` would wait for."""
    ordered = sorted(files, key=lambda path: [*SPLITS, UNASSIGNED].index(files[path]))
    sizes = {path: path.stat().st_size for path in files}
    limit = max([QUICK_JSON_BYTES, *(sizes[path] for path in files if files[path] in wanted)])
    needs_all = "train" in wanted or set(files.values()) == {UNASSIGNED}
    return {path: files[path] for path in ordered if needs_all or sizes[path] <= limit}


def _add_file(
    path: Path, split: str, names: list[str], finder: ImageFinder, listing: Listing
) -> tuple[list[str], dict[int, int]] | None:
    """`names` with the file's classes added, and its ids' labels. None for a file that is no part of the dataset."""
    if (document := _document(path)) is None:
        if split_named_in(Path(path.name)):
            listing.note("labels_passed_over", path, NOT_COCO)
        return None
    if split == UNASSIGNED and not document["annotations"] and any(listing.entries.values()):
        listing.note("labels_passed_over", path, "it has no labels, and its name says no split")
        return None
    categories = _categories(path, document)
    # Splits may number their categories differently; names are what they share.
    names = list(dict.fromkeys([*names, *categories.values()]))
    labels = {key: names.index(name) for key, name in categories.items()}
    _list_images(path, document, split, labels, finder, listing)
    return names, labels


def _is_needed(path: Path, files: dict[Path, str], wanted: Collection[str]) -> bool:
    """Whether a fault in this file must stop the command, as against being listed."""
    if files[path] != UNASSIGNED:
        return files[path] in wanted
    is_unsplit = set(files.values()) == {UNASSIGNED}
    return len(files) == 1 or (_is_coco(path) and (is_unsplit or "instances_default" in path.name))


def read(root: Path, wanted: Collection[str]) -> Dataset:
    home = root if root.is_dir() else root.parent
    files = {path: split_named_in(path.relative_to(home)) or UNASSIGNED for path in _files(root)}
    chosen = _files_to_read(files, wanted)
    finder = ImageFinder(home.parent if folded(home.name) == "annotations" else home)
    listing, dataset = Listing(home), Dataset("coco", [], {})
    category_ids: dict[str, dict[int, int]] = defaultdict(dict)
    for path, split in chosen.items():
        try:
            added = _add_file(path, split, dataset.class_names, finder, listing)
        except UserError as error:
            if _is_needed(path, files, wanted):
                raise
            listing.note("labels_passed_over", path, str(error).removeprefix(str(path)).lstrip(":, "))
            continue
        if added:
            names, labels = added
            category_ids[split] |= labels
            if split != "test" or "test" in wanted:
                dataset.class_names = names
    if not category_ids and not any(map(_is_coco, files)):
        raise UserError(f"{next(iter(files), root)}: {NOT_COCO}.")
    if root.is_dir() and len(chosen) == len(files):
        listing.note_unused(finder.pictures)
    dataset.splits = listing.build(wanted)
    last = next((split for split in reversed(SPLITS) if split in wanted and split in category_ids), UNASSIGNED)
    dataset.category_ids = category_ids[last]
    return dataset
