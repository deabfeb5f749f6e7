"""The one in-memory form of a dataset, whatever its format."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_det.errors import UserError

REGION = -1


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
        return Split((self[index] for index in indices), self.labelled, self.findings)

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

    def adopt_classes(self, names: Sequence[str]) -> None:
        """Renumber the labels to a model's class order. VOC lists no classes, so it may lack some."""
        if list(names) == self.class_names:
            return
        if not (
            set(self.class_names) <= set(names) if self.format == "voc" else sorted(self.class_names) == sorted(names)
        ):
            raise UserError(f"The checkpoint's classes {list(names)} differ from the dataset's {self.class_names}.")
        renumbered = np.array([*(list(names).index(name) for name in self.class_names), REGION])
        for split in self.splits.values():
            split.labels = renumbered[split.labels]
        self.category_ids = {key: int(renumbered[label]) for key, label in self.category_ids.items()}
        self.class_names = list(names)

    def fingerprint(self) -> str:
        """Changes with any label, class, or image name, size or file length; not with the dataset's location."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for name, split in sorted(self.splits.items()):
            digest.update(repr([name, *((image.name, image.path.stat().st_size) for image in split)]).encode())
            for array in (split.sizes, split.starts, split.boxes, split.labels, split.ignored):
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]
