"""Telling the user what was repaired, passed over or found twice."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from lightning_det.data.images import printable
from lightning_det.data.records import Dataset, Finding

# For the kinds whose names don't tell what becomes of the file.
_WORDING = {
    "added_to_train": "images in no split, added to train",
    "image_without_labels": "images without labels, taken as background",
    "image_in_no_split": "images in no split, passed over",
    "image_format_unread": "images in a format that isn't read, passed over",
    "image_repeated": "repeated images, used once",
    "labels_ambiguous": "images whose labels are ambiguous, passed over",
    "labels_in_no_split": "label files of images in no split, passed over",
    "taken_out_of_train": "images that another split has too, taken out of train",
}


def wording(kind: str, count: int) -> str:
    if kind.endswith("_is_train"):
        return f"{kind.partition('_')[0]} lists the images of train, and is not used"
    return f"{count} {_WORDING.get(kind, kind.replace('_', ' '))}"


def where(file: str, place: str) -> str:
    return f"{file}, {place}" if place else file


def summarise(findings: Iterable[Finding]) -> list[str]:
    """A line for each kind, with an example."""
    by_kind = defaultdict(list)
    for finding in findings:
        if finding.kind != "unscored_category":
            by_kind[finding.kind].append(finding)
    return [
        printable(f"{wording(kind, len(items))}{', such as' if items[1:] else ':'} {where(*items[0][1:])}")
        for kind, items in by_kind.items()
    ]


def _middle_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return file.read(256)


def identical_across_splits(dataset: Dataset) -> list[list[dict[str, str]]]:
    """Groups of files with the same bytes. Each test is dearer than the last, and sees only what passed that."""
    tests: list[Callable[[Path], Hashable]] = [
        lambda path: path.stat().st_size,
        _middle_bytes,
        lambda path: hashlib.sha256(path.read_bytes()).digest(),
    ]
    groups = [[(name, image.path) for name, split in dataset.splits.items() for image in split]]
    for test in tests:
        parts = defaultdict(list)
        for number, group in enumerate(groups):
            for name, path in group:
                parts[number, test(path)].append((name, path))
        groups = [group for group in parts.values() if len({name for name, _ in group}) > 1]
    return [[{"split": name, "file": printable(path)} for name, path in group] for group in groups]
