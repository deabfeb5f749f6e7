"""COCO JSON, laid out as COCO, Roboflow, CVAT or Label Studio do."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lightning_det.data.formats.reading import Rows, SplitBuilder, number, read_bytes, split_named_in
from lightning_det.data.records import Dataset, Finding, Split
from lightning_det.errors import UserError

MAX_JSON_BYTES = 2 * 2**30
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")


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
    found = sorted({*root.glob("[!.]*.json"), *root.glob("[!.]*/[!.]*.json")})
    return [path for path in found if not path.name.startswith(_OTHER_TASKS)]


def recognises(root: Path) -> bool:
    return bool(_files(root))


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


def _image_folders(path: Path) -> list[Path]:
    subset = path.stem.split("_", 1)[-1]
    homes = [path.parent, path.parent.parent] if path.parent.name.lower() == "annotations" else [path.parent]
    inner = (subset, f"images/{subset}", path.stem, f"images/{path.stem}", "", "images", "data")
    return [home / name for home in homes for name in inner if (home / name).is_dir()]


def _read_split(path: Path, document: dict[str, Any], labels: dict[int, int]) -> Split:
    builder, folders = SplitBuilder(), _image_folders(path)
    images = entries(f"{path}, images", document["images"], "id", "file_name")
    rows = {}
    for image in images:
        where = f"{path}, image {image['id']}"
        if str(image["id"]) in rows:
            raise UserError(f"{where}: two images have this id.")
        size = number(image.get("width") or 0, where), number(image.get("height") or 0, where)
        rows[str(image["id"])] = Rows(path, stated_size=size, subject=str(image["file_name"]))
    for index, item in enumerate(document["annotations"], 1):
        place = f"annotation {item.get('id', index)}"
        where = f"{path}, {place}"
        if (category := number(item["category_id"], where)) not in labels:
            raise UserError(f"{where}: category {category:g} is not among `categories`.")
        if str(item["image_id"]) not in rows:
            raise UserError(f"{where}: image {item['image_id']} is not among `images`.")
        crowd = bool(item.get("iscrowd")) and item["iscrowd"] != "0"
        rows[str(item["image_id"])].add(place, read_box(item["bbox"], where), labels[int(category)], crowd)
    for image in images:
        written = Path(str(image["file_name"]).replace("\\", "/"))
        candidates = (folder / name for name in (written, written.name) for folder in folders)
        if file := next((candidate for candidate in candidates if os.path.isfile(candidate)), None):
            name = written.name if written.is_absolute() or ".." in written.parts else written.as_posix()
            builder.add(file, name, rows[str(image["id"])] if document["annotations"] else None, str(image["id"]))
        else:
            builder.findings.append(Finding("labels_without_image", str(path), f"image {written}"))
    if images and not builder.images:
        raise UserError(
            f"{path}: none of its images, such as '{images[0]['file_name']}', is in {folders[0]} or a folder beside it."
        )
    return builder.finish()


def read(root: Path, wanted: Collection[str]) -> Dataset:
    named = {
        path: split_named_in(Path(path.name) if root.is_file() else path.relative_to(root)) for path in _files(root)
    }
    if not any(named.values()):
        named = dict.fromkeys(named, split_named_in(Path((root.parent if root.is_file() else root).name)) or "train")
    dataset = Dataset("coco", [], {})
    for split in wanted:
        documents = {path: read_json_file(path) for path, name in named.items() if name == split}
        usable = {path: item for path, item in documents.items() if isinstance(item, dict) and "images" in item}
        if len(usable) > 1:
            raise UserError(f"Several files could be the {split} split: {', '.join(map(str, usable))}. Keep one.")
        if documents and not usable:
            raise UserError(
                f"{next(iter(documents))}: not a COCO dataset, which has `images`, `annotations` and `categories`."
            )
        for path, document in usable.items():
            entries(f"{path}, annotations", document.setdefault("annotations", []), "image_id", "category_id", "bbox")
            categories = _categories(path, document)
            # Splits may number their categories differently; names are what they share.
            dataset.class_names = list(dict.fromkeys([*dataset.class_names, *categories.values()]))
            dataset.category_ids = {key: dataset.class_names.index(name) for key, name in categories.items()}
            dataset.splits[split] = _read_split(path, document, dataset.category_ids)
    return dataset
