"""A YOLO dataset's class names: from its YAML, from files such as `classes.txt`, or else its numbers."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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


class ClassLists:
    """LabelImg leaves a list in each folder, and their orders may differ. A label file follows the nearest above it."""

    def __init__(self, lists: Iterable[tuple[Path, list[str]]]) -> None:
        self.lists = sorted(lists, key=lambda item: len(item[0].parts))
        self.names = list(dict.fromkeys(name for _, names in self.lists for name in names))
        self._labels: dict[Path, list[int]] = {}

    def _names_for(self, folder: Path) -> list[str]:
        for above in (folder, *folder.parents):
            if near := [(path, names) for path, names in self.lists if path.parent == above]:
                break
        candidates = near or self.lists
        longest_path, longest = max(candidates, key=lambda item: len(item[1]))
        for path, names in candidates:
            if names != longest[: len(names)]:
                raise UserError(f"{path} and {longest_path} give different classes for {folder}. Keep one.")
        return longest

    def labels_for(self, label_file: Path) -> list[int]:
        """The dataset's label for each number in this file."""
        if (folder := label_file.parent) not in self._labels:
            named = [self.names.index(name) for name in self._names_for(folder)] if self.lists else None
            self._labels[folder] = named or list(range(MOST_UNNAMED_CLASSES))
        return self._labels[folder]
