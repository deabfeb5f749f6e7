"""YOLO: a data.yaml, and beside each images folder a labels folder of normalised rows."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from lightning_det.data.formats.reading import Rows, SplitBuilder, number_rows, read_lines, read_text
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import Dataset, Split
from lightning_det.errors import UserError

SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
NOT_GIVEN = ("", "null", "~", "None")
# A normalised box may overhang the image, but not by a whole image.
LARGEST_NORMALISED = 2


def _descriptions(root: Path) -> list[Path]:
    if root.is_file():
        return [root] if root.suffix.lower() in (".yaml", ".yml") else []
    found = sorted(path for path in root.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))
    return [path for path in found if path.stem == "data"] or found


def recognises(root: Path) -> bool:
    return bool(_descriptions(root))


def read_description(path: Path) -> dict[str, Any]:
    try:
        # Every scalar stays text, so that classes named `no` or `010` keep their names.
        description = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from error
    if not isinstance(description, dict):
        raise UserError(f"{path}: expected keys such as `train`, `val` and `names`.")
    return description


def _class_names(path: Path, description: dict[str, Any]) -> list[str]:
    names = description.get("names")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise UserError(f"{path}: the keys of `names` must be 0 to {len(names) - 1}.")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise UserError(f"{path}: `names` must list the classes.")
    if description.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{path}: `nc` differs from the {len(names)} classes in `names`.")
    if len(set(names)) < len(names):
        raise UserError(f"{path}: `names` lists '{max(names, key=names.count)}' twice.")
    return names


def _locate(entry: str, bases: list[Path], inside_first: bool) -> Path | None:
    entry = entry.replace("\\", "/")
    # Roboflow writes `../train/images` for a folder that lies beside the file.
    spellings = [entry, entry.removeprefix("../")][:: -1 if inside_first else 1]
    candidates = (Path(os.path.abspath(base / spelling)) for spelling in spellings for base in bases)
    return next((path for path in candidates if os.path.exists(path)), None)


def _label_file(image: Path) -> Path:
    folders = list(image.parent.parts)
    if "images" in folders:
        folders[len(folders) - 1 - folders[::-1].index("images")] = "labels"
    in_labels, beside = Path(*folders, f"{image.stem}.txt"), image.with_suffix(".txt")
    return beside if not in_labels.exists() and beside.exists() else in_labels


def read_labels(path: Path, classes: int, keypoints: bool = False) -> Rows:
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
        if not (0 <= label < classes and label.is_integer()):
            raise UserError(f"{where}: class {label:g} is not one of 0 to {classes - 1}.")
        if max(map(abs, values)) > LARGEST_NORMALISED:
            raise UserError(
                f"{where}: coordinates must be fractions of the image, from 0 to 1. These look like pixels."
            )
        rows.add(line, box, int(label))
    return rows


def _images_of(source: Path, bases: list[Path]) -> list[Path]:
    if source.is_dir():
        return list(files_below(source, IMAGE_SUFFIXES))
    images = []
    for entry in read_lines(source):
        # Darknet and CVAT put `data/` before paths that start beside the list.
        image = _locate(entry, [source.parent, *bases], False) or _locate(entry.removeprefix("data/"), bases, False)
        if image is None:
            raise UserError(f"{source}: the listed image '{entry}' does not exist.")
        images.append(image)
    return images


def _read_split(sources: list[Path], bases: list[Path], classes: int, keypoints: bool) -> Split:
    builder, used = SplitBuilder(), set()
    images = list(dict.fromkeys(image for source in sources for image in _images_of(source, bases)))
    common = os.path.commonpath({image.parent for image in images}) if images else ""
    for image in images:
        used.add(file := _label_file(image))
        rows = read_labels(file, classes, keypoints) if file.exists() else None
        builder.add(image, image.relative_to(common).as_posix(), rows)
    for folder in (_label_file(source / "_").parent for source in sources if source.is_dir()):
        builder.add_orphans(
            file for file in files_below(folder, {".txt"}) if file not in used and file.name != "classes.txt"
        )
    return builder.finish()


def read(root: Path, wanted: Collection[str]) -> Dataset:
    path, *others = _descriptions(root)
    if others:
        raise UserError(f"{root} holds several YAML files. Name one, as in data.root={path}.")
    description = read_description(path)
    names, splits = _class_names(path, description), {}
    stated = description.get("path")
    bases = (
        [path.parent / stated, path.parent] if isinstance(stated, str) and stated not in NOT_GIVEN else [path.parent]
    )
    for split in wanted:
        entry = next((description[key] for key in SPLIT_KEYS[split] if key in description), "")
        sources = []
        for text in entry if isinstance(entry, list) else [] if entry in NOT_GIVEN else [entry]:
            if not isinstance(text, str):
                raise UserError(f"{path}: `{split}` must be a folder, a list file, or a list of them.")
            source = _locate(text, bases, "roboflow" in description)
            # Roboflow names all three splits even when it exports fewer.
            if source is None and not ("roboflow" in description and split != "train"):
                raise UserError(f"{path}: `{split}` names '{text}', which does not exist.")
            sources += [source] if source else []
        if sources:
            splits[split] = _read_split(sources, bases, len(names), "kpt_shape" in description)
    return Dataset("yolo", names, splits)
