"""The result files for spreadsheets: detections.csv and counts.csv."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.files import GrowingFile, spreadsheet_text
from lightning_det.inference.capture import Capture
from lightning_det.inference.counts import Tally
from lightning_det.inference.sources import Source
from lightning_det.structures import Detections

COUNT_COLUMNS = ("image", "frames", "method", *Capture._fields, "total")


class Table(GrowingFile):
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        super().__init__(path, "")
        self.extend([columns])

    def extend(self, rows: Iterable[Sequence[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(
            [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
        self.append(text.getvalue())


class CountsTable:
    """A row for each image or video, and a column for each class, or for each of the `chosen` labels."""

    def __init__(self, path: Path, class_names: Sequence[str], chosen: Collection[int] | None) -> None:
        self.labels = [label for label in range(len(class_names)) if chosen is None or label in chosen]
        self.classes, self.names = len(class_names), [class_names[label] for label in self.labels]
        headings = [f"{name} (class)" if name in COUNT_COLUMNS else name for name in self.names]
        self.table = Table(path, [*COUNT_COLUMNS, *headings])
        self.totals = np.zeros(len(self.labels), np.int64)
        self.open_row: tuple[Source, Capture, Tally] | None = None

    def add(self, source: Source, found: Detections, capture: Capture) -> None:
        """An image, or the next frame of a video."""
        if self.open_row is None or self.open_row[0] != source:
            self._finish_row()
            self.open_row = source, capture, Tally(self.classes)
        self.open_row[2].add(found)
        if not source.is_video:
            self._finish_row()

    def _finish_row(self) -> None:
        if self.open_row is None:
            return
        (source, capture, tally), self.open_row = self.open_row, None
        counts = tally.counts()[self.labels]
        method = "tracks" if tally.is_tracked else "fullest frame" if source.is_video else "image"
        self.table.extend([[source.name, tally.frames, method, *capture, counts.sum(), *counts]])
        self.totals += counts

    def close(self) -> None:
        try:
            self._finish_row()
        finally:
            self.table.close()
