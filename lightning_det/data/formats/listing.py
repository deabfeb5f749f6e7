"""From the files that a reader has found to splits in which each image is used once, or named as passed over."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from lightning_det.data.formats.layout import SPLITS, folded, names_images, split_named_in, words_of
from lightning_det.data.formats.pairing import Pairing
from lightning_det.data.formats.reading import Rows, SplitBuilder
from lightning_det.data.images import IMAGE_SUFFIXES
from lightning_det.data.records import Finding, Split

# Where a reader puts the labelled images that nothing assigns to a split, beside others that are assigned.
UNASSIGNED = "unassigned"
UNREAD_SUFFIXES = frozenset({".heic", ".heif", ".gif", ".dng", ".jxl", ".ppm", ".pgm", ".arw", ".cr2", ".nef"})
PICTURE_SUFFIXES = IMAGE_SUFFIXES | UNREAD_SUFFIXES
_BACKGROUND_WORDS = {"background", "backgrounds", "negative", "negatives", "empty", "bg"}


class Entry(NamedTuple):
    path: Path
    name: str
    read_labels: Callable[[], Rows] | None
    identifier: str | None = None


def _says_data(relative: Path) -> bool:
    words = {word for part in relative.parts for word in words_of(part)}
    is_only_a_split = len(relative.parts) == 1 and split_named_in(relative)
    return bool(any(map(names_images, relative.parts)) or is_only_a_split or words & _BACKGROUND_WORDS)


def _holds_predictions(folder: Path) -> bool:
    """`predict` keeps the source's folders, images/ too, below annotated/."""
    places = (folder, *folder.parents)
    return any(place.name == "annotated" and (place.parent / "detections.json").exists() for place in places)


def splits_by_folder(images: Iterable[Path], pairing: Pairing, root: Path) -> dict[str, list[Path]]:
    """Folders of masks, previews or plots are left out: no image there has labels, and the name doesn't say data."""
    labelled, splits = {image.parent for image in pairing.labels}, defaultdict(list)

    @cache
    def split_of(folder: Path) -> str | None:
        relative = folder.relative_to(root)
        is_data = (folder in labelled or _says_data(relative)) and not _holds_predictions(folder)
        return (split_named_in(relative) or UNASSIGNED) if is_data else None

    for image in images:
        if split := split_of(image.parent):
            splits[split].append(image)
    return splits


class Listing:
    """Every split's images, which is quick to find. Only `build` opens them, and only for the splits wanted."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.whole_split = split_named_in(Path(root.name)) or "train"  # if nothing inside names one
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        self.findings: dict[str, list[Finding]] = defaultdict(list)
        self._strays: list[Finding] = []

    def note(self, kind: str, file: Path | str, place: str = "") -> None:
        """A finding that belongs to the split that its path names, or else to the first."""
        self._strays.append(Finding(kind, str(file), place))

    def add_paired(
        self, split: str, named_images: Iterable[tuple[Path, str]], pairing: Pairing, read: Callable[[Path], Rows]
    ) -> None:
        for image, name in named_images:
            if image not in pairing.passed_over:
                file = pairing.labels.get(image)
                self.entries[split].append(Entry(image, name, partial(read, file) if file else None))

    def note_unused(self, pictures: Iterable[Path], pairing: Pairing | None = None) -> None:
        """Names the `pictures` that are in no split, and the label files that no image in a split has."""
        accounted = {entry.path for entries in self.entries.values() for entry in entries}
        unused = [path for path in pictures if path not in accounted and not (pairing and path in pairing.passed_over)]
        for path in unused:
            self.note("image_in_no_split" if path.suffix.lower() in IMAGE_SUFFIXES else "image_format_unread", path)
        if pairing:
            self._strays += pairing.findings
            stems = {path.stem for path in unused}
            for file in [*pairing.unused, *(pairing.labels[path] for path in unused if path in pairing.labels)]:
                self.note("labels_in_no_split" if file.stem in stems else "labels_without_image", file)

    def _separate(self) -> None:
        """An image that two splits list is scored and not trained on. A split that is all of train is none."""
        real_folder = cache(os.path.realpath)
        files: dict[str, dict[tuple[str, str], Entry]] = {split: {} for split in (*SPLITS, UNASSIGNED)}
        for split, entries in self.entries.items():
            for entry in entries:
                folder, name = os.path.split(entry.path)
                if files[split].setdefault((real_folder(folder), name), entry) is not entry:
                    self.findings[split].append(Finding("image_repeated", str(entry.path), "listed twice"))
        train = files["train"]
        for split in ("val", "test"):
            if train and train.keys() <= files[split].keys():
                self.findings["train"].append(Finding(f"{split}_is_train", str(self.root)))
                files[split] = {key: entry for key, entry in files[split].items() if key not in train}
            for key in [key for key in files[split] if key in train]:
                self.findings["train"].append(Finding("taken_out_of_train", str(train.pop(key).path), f"in {split}"))
        for key, entry in files["test"].items():
            if key in files["val"]:
                self.findings["test"].append(Finding("image_also_in_val", str(entry.path)))
        self._assign_the_rest(files)
        self.entries = {split: list(files[split].values()) for split in SPLITS if files[split]}

    def _assign_the_rest(self, files: dict[str, dict[tuple[str, str], Entry]]) -> None:
        if not any(files[split] for split in SPLITS):
            files[self.whole_split] = files[UNASSIGNED]
            self.findings[self.whole_split] += self.findings[UNASSIGNED]
            return
        self.findings["train"] += self.findings[UNASSIGNED]
        for key, entry in files[UNASSIGNED].items():
            if not any(key in files[split] for split in SPLITS):
                files["train"][key] = entry
                self.findings["train"].append(Finding("added_to_train", str(entry.path)))

    def _with_unique_names(self, entries: list[Entry]) -> list[Entry]:
        names = Counter(folded(entry.name) for entry in entries)
        entries = [
            entry._replace(name=Path(os.path.relpath(entry.path, self.root)).as_posix().replace("../", ""))
            if names[folded(entry.name)] > 1
            else entry
            for entry in entries
        ]
        identifiers = [entry.identifier or entry.path.stem for entry in entries]
        # Result files write an id of digits as a number, so 1 and 001 are the same.
        counts = Counter(identifier.lstrip("0") for identifier in identifiers)
        return [
            entry._replace(identifier=identifier if counts[identifier.lstrip("0")] == 1 else entry.name)
            for entry, identifier in zip(entries, identifiers, strict=True)
        ]

    def build(self, wanted: Collection[str]) -> dict[str, Split]:
        self._separate()
        first = next(iter(self.entries), "train")
        for finding in self._strays:
            named = split_named_in(Path(os.path.relpath(finding.file, self.root)).parent)
            self.findings[named if named in self.entries else first].append(finding)
        splits = {}
        for split in [split for split in SPLITS if split in wanted]:
            builder = SplitBuilder(self.findings[split])
            for entry in self._with_unique_names(self.entries.get(split, [])):
                builder.add(entry.path, entry.name, entry.read_labels and entry.read_labels(), entry.identifier)
            splits[split] = builder.finish()
        return splits
