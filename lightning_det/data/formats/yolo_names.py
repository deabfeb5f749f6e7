"""A YOLO dataset's class names: from its YAML, from files such as `classes.txt`, or else its numbers."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning_det.data.formats.layout import folded
from lightning_det.data.formats.reading import read_lines
from lightning_det.errors import UserError

NAMES_SUFFIXES = frozenset({".names", ".labels"})
MOST_UNNAMED_CLASSES = 10_000


def is_names_file(path: Path) -> bool:
    name = folded(path.name)
    return name.endswith((*NAMES_SUFFIXES, "classes.txt")) or name in ("labels.txt", "names.txt", "class_names.txt")


def _distinct(path: Path, names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise UserError(f"{path}: the class '{max(names, key=names.count)}' is listed twice.")
    return names


def names_in_file(path: Path) -> list[str]:
    """One a line, perhaps after its number."""
    lines = read_lines(path)
    numbered = [re.fullmatch(rf"{label}[\s:,;]+(.+)", line) for label, line in enumerate(lines)]
    if not lines:
        raise UserError(f"{path}: expected the classes' names, one a line.")
    return _distinct(path, [match[1] for match in numbered if match] if all(numbered) else lines)


def names_in_yaml(path: Path, description: dict[str, Any]) -> list[str]:
    names = description["names"]
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise UserError(f"{path}: the keys of `names` must be 0 to {len(names) - 1}.")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise UserError(f"{path}: `names` must list the classes.")
    if description.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{path}: `nc` differs from the {len(names)} classes in `names`.")
    return _distinct(path, names)


def _list_for(folder: Path, files: list[Path]) -> list[str]:
    """LabelImg leaves a list in each folder, and their orders may differ. Labels follow the nearest above them."""
    near = ([file for file in files if file.parent == above] for above in (folder, *folder.parents))
    lists = {file: names_in_file(file) for file in next(filter(None, near), files)}
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise UserError(f"{file} and {longest} give different classes for {folder}. Keep one.")
    return lists[longest]


class Classes(NamedTuple):
    names: list[str]  # empty if no file names them
    labels: dict[Path, Sequence[int]]  # for each folder of label files, the dataset's label of each class number

    @classmethod
    def stated(cls, names: list[str], folders: Iterable[Path]) -> Classes:
        return cls(names, dict.fromkeys(folders, range(len(names) or MOST_UNNAMED_CLASSES)))

    @classmethod
    def from_files(cls, files: list[Path], folders: Iterable[Path]) -> Classes:
        if not files:
            return cls.stated([], folders)
        lists = {folder: _list_for(folder, files) for folder in folders}
        names = list(dict.fromkeys(name for own in lists.values() for name in own)) or names_in_file(files[0])
        return cls(names, {folder: [names.index(name) for name in own] for folder, own in lists.items()})
