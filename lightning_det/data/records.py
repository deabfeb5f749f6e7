"""The one in-memory form of a dataset, whatever its format."""

import copy
import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_det.errors import UserError

log = logging.getLogger(__name__)
REGION, DROPPED = -1, -2


def plain_name(name: str) -> str:
    """A class's name without what varies between tools: letter case, separators and the spelling of accents."""
    return re.sub(r"[\s_'-]", "", unicodedata.normalize("NFC", name).casefold())


def label_of(name: str, names: Sequence[str]) -> int | None:
    """The place of `name` in `names`, or of the only one there that is the same but for its spelling."""
    if name in names:
        return list(names).index(name)
    alike = [label for label, other in enumerate(names) if plain_name(other) == plain_name(name)]
    return alike[0] if len(alike) == 1 else None


class LabelledImage(NamedTuple):
    """`ignored` rows are neither trained on nor scored: a crowd of their label's class, or a REGION of no class."""

    path: Path
    name: str  # relative to the split's image folder
    identifier: str  # what a COCO result file calls it
    width: int
    height: int
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray

    def objects(self) -> tuple[np.ndarray, np.ndarray]:
        return self.boxes[~self.ignored], self.labels[~self.ignored]


class Finding(NamedTuple):
    """Something that the reader dropped, repaired or passed over."""

    kind: str
    file: str
    place: str = ""


class Split:
    """Images in a few flat arrays. Forked workers share those; they would gradually copy Python objects."""

    def __init__(
        self, images: Iterable[LabelledImage], labelled: bool = True, findings: Sequence[Finding] = ()
    ) -> None:
        rows = list(images)
        self.labelled, self.findings = labelled, findings
        self.known_to_decode = False
        self.texts = np.array([[os.fsencode(text) for text in row[:3]] for row in rows], np.bytes_).reshape(-1, 3)
        self.sizes = np.array([(row.width, row.height) for row in rows], np.int64).reshape(-1, 2)
        self.starts = np.cumsum([0, *(len(row.labels) for row in rows)])
        self.boxes = np.concatenate([np.zeros((0, 4), np.float32), *(row.boxes for row in rows)], dtype=np.float32)
        self.labels = np.concatenate([np.zeros(0, np.int64), *(row.labels for row in rows)])
        self.ignored = np.concatenate([np.zeros(0, bool), *(row.ignored for row in rows)])

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> LabelledImage:
        path, name, identifier = map(os.fsdecode, self.texts[index])
        rows = slice(self.starts[index], self.starts[index + 1])
        width, height = self.sizes[index].tolist()
        return LabelledImage(
            Path(path), name, identifier, width, height, self.boxes[rows], self.labels[rows], self.ignored[rows]
        )

    def __iter__(self) -> Iterator[LabelledImage]:
        return (self[index] for index in range(len(self)))

    @property
    def image_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def subset(self, indices: Iterable[int]) -> Split:
        part = Split((self[index] for index in indices), self.labelled, self.findings)
        part.known_to_decode = self.known_to_decode
        return part

    def with_regions_as_crowds(self, classes: int) -> Split:
        """For a scorer that knows only crowds: each region to ignore becomes a crowd of every class."""
        split, is_region = copy.copy(self), self.labels == REGION
        copies = np.where(is_region, classes, 1)
        split.boxes, split.labels, split.ignored = (
            rows.repeat(copies, 0) for rows in (self.boxes, self.labels, self.ignored)
        )
        split.labels[split.labels == REGION] = np.tile(np.arange(classes), is_region.sum())
        split.starts = np.r_[0, np.cumsum(copies)][self.starts]
        return split

    def scales(self, image_size: int, frame_scale: float | None = None) -> np.ndarray:
        """For each image, the factor by which the network sees it."""
        return np.full(len(self), frame_scale) if frame_scale else image_size / self.sizes.max(1)

    def object_sizes(self, image_size: int, frame_scale: float | None = None) -> np.ndarray:
        """Width and height of each object as the network sees it."""
        sizes = (self.boxes[:, 2:] - self.boxes[:, :2]) * self.scales(image_size, frame_scale)[self.image_of_row, None]
        return sizes[~self.ignored]


@dataclass
class Dataset:
    format: str
    class_names: list[str]
    splits: dict[str, Split]
    # COCO's own ids; for other formats a class's id is its label plus one.
    category_ids: dict[int, int] = field(default_factory=dict)
    # The images that were cut from train to serve as val, relative to the root. Empty if val is the dataset's own.
    held_out: list[str] = field(default_factory=list)
    # True if no file names the classes, so that their numbers stand for names.
    unnamed_classes: bool = False
    # The classes as the dataset's files have them, each with what it has become: a label, REGION or DROPPED.
    own_classes: dict[str, int] = field(default_factory=dict)

    def relabel(self, names: Sequence[str], new_labels: Sequence[int]) -> None:
        """Take on these classes. Each old label becomes its entry of `new_labels`: a label, REGION or DROPPED."""
        table = np.array([*new_labels, REGION], np.int64)
        for split in self.splits.values():
            labels = table[split.labels]
            kept = labels != DROPPED
            split.starts = np.r_[0, np.cumsum(kept)][split.starts]
            split.ignored = (split.ignored | (labels == REGION))[kept]
            split.boxes, split.labels = split.boxes[kept], labels[kept]
        own = self.own_classes or {name: label for label, name in enumerate(self.class_names)}
        self.own_classes = {name: label if label < 0 else new_labels[label] for name, label in own.items()}
        self.category_ids = {key: label if label < 0 else new_labels[label] for key, label in self.category_ids.items()}
        self.class_names = list(names)

    def adopt_classes(self, names: Sequence[str]) -> None:
        """Renumber the labels to a model's classes, by name. Either side may have classes that no object here has."""
        if list(names) == self.class_names:
            return
        if self.unnamed_classes and not set(self.class_names) <= set(names) and len(self.class_names) <= len(names):
            log.info("No file names the dataset's classes, so its numbers are taken for the checkpoint's.")
            self.relabel(names, range(len(self.class_names)))
            return
        labels = [label_of(name, names) for name in self.class_names]
        used = {label for split in self.splits.values() for label in np.unique(split.labels[~split.ignored]).tolist()}
        if unknown := [self.class_names[label] for label in sorted(used) if labels[label] is None]:
            raise UserError(
                f"The checkpoint's classes {list(names)} differ from the dataset's {self.class_names}: it has no "
                f"{', '.join(unknown)}. Keep, merge or rename the dataset's with data.classes."
            )
        self.relabel(names, [DROPPED if label is None else label for label in labels])

    def fingerprint(self) -> str:
        """Changes with any label, class, or image name, size or file length; not with the dataset's location."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for name, split in sorted(self.splits.items()):
            digest.update(repr([name, *((image.name, image.path.stat().st_size) for image in split)]).encode())
            for array in (split.sizes, split.starts, split.boxes, split.labels, split.ignored):
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]
