"""Result files, written as the results come: memory doesn't grow with the input, and a stop loses nothing."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_det.data.formats import visdrone
from lightning_det.errors import UserError, require_choice
from lightning_det.files import GrowingFile, removed_on_failure, spreadsheet_text
from lightning_det.inference.sources import Source
from lightning_det.metrics.visdrone import CAPS
from lightning_det.ops.boxes import to_xywh
from lightning_det.structures import Detections

FILES = {"json": "detections.json", "csv": "detections.csv", "coco": "coco_results.json"}
FOLDERS = ("yolo", "visdrone")  # of one text file an image
CATEGORY_NAMES = "visdrone/classes.txt"  # for `eval`, where the classes are not VisDrone's
SCORED_FORMATS = ("coco", "visdrone")
CSV_COLUMNS = ("image", "frame", "x1", "y1", "x2", "y2", "score", "label", "name")


class Result(NamedTuple):
    source: Source
    frame: int | None
    width: int
    height: int
    detections: Detections  # what people read
    for_scoring: Detections  # with weak guesses and several labels an object, for the SCORED_FORMATS

    @property
    def stem(self) -> str:
        return self.source.stem if self.frame is None else f"{self.source.stem}/{self.frame:06}"


def check_formats(formats: Collection[str], class_names: Sequence[str]) -> None:
    for format in formats:
        require_choice("formats", format, [*FILES, *FOLDERS])
    if "visdrone" in formats and len(class_names) > len(visdrone.CLASS_NAMES):
        raise UserError(f"A VisDrone submission has ten classes, and this model has {len(class_names)}.")


def result_names(formats: Collection[str], sources: Sequence[Source]) -> list[str]:
    """The files that a ResultWriter will make; for a video's frames, their folder with a closing slash."""
    own = [f"{source.stem}/" if source.is_video else f"{source.stem}.txt" for source in sources]
    names = [name for format, name in FILES.items() if format in ("json", *formats)]
    names += [CATEGORY_NAMES] if "visdrone" in formats else []
    return names + [f"{format}/{name}" for format in FOLDERS if format in formats for name in own]


def _rows(found: Detections, boxes: np.ndarray, decimals: int = 3) -> Iterator[tuple[list[float], float, int]]:
    columns = boxes.astype(np.float64).round(decimals), found.scores.astype(np.float64).round(7), found.labels
    return zip(*(column.tolist() for column in columns), strict=True)


def _csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


class _JsonList(GrowingFile):
    """One item a line."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "[", "\n]\n")
        self.separator = "\n"

    def extend(self, items: Sequence[Any]) -> None:
        if items:
            self.append(self.separator + ",\n".join(map(json.dumps, items)))
            self.separator = ",\n"


class ResultWriter(ExitStack):
    """Writes each Result into `folder`, as detections.json and in the further `formats`.

    `names` are the model's classes, and `category_ids` a COCO dataset's own ids, each with its label.
    """

    def __init__(
        self, folder: Path, formats: Collection[str], names: Sequence[str], category_ids: Mapping[int, int]
    ) -> None:
        super().__init__()
        self.folder, self.formats, self.names = folder, formats, names
        self.coco_ids = {label: key for key, label in category_ids.items()}
        # A class that the dataset lacks must not take the id of one that it has.
        highest = max(category_ids, default=0)
        for label in range(len(names)):
            self.coco_ids.setdefault(label, highest + label + 1)
        self.visdrone_order = visdrone.CLASS_NAMES if set(names) <= set(visdrone.CLASS_NAMES) else list(names)
        if "visdrone" in formats and self.visdrone_order != visdrone.CLASS_NAMES:
            with removed_on_failure(folder / CATEGORY_NAMES) as path:
                path.write_text("".join(f"{name}\n" for name in names), "utf-8")
        self.json = self.enter_context(closing(_JsonList(folder / FILES["json"])))
        if "coco" in formats:
            self.coco = self.enter_context(closing(_JsonList(folder / FILES["coco"])))
        if "csv" in formats:
            self.csv = self.enter_context(closing(GrowingFile(folder / FILES["csv"], _csv_text([CSV_COLUMNS]))))

    def write(self, result: Result) -> None:
        self._write_json(result)
        further = {"csv": self._write_csv, "coco": self._write_coco}
        further |= {"yolo": self._write_yolo, "visdrone": self._write_visdrone}
        for format, write in further.items():
            if format in self.formats:
                write(result)

    def _write_json(self, result: Result) -> None:
        found = result.detections
        rows = [
            {"box": box, "score": score, "label": label, "name": self.names[label]}
            for box, score, label in _rows(found, found.boxes)
        ]
        frame = {} if result.frame is None else {"frame": result.frame}
        size = {"width": result.width, "height": result.height}
        self.json.extend([{"image": result.source.name, **frame, **size, "detections": rows}])

    def _write_csv(self, result: Result) -> None:
        found, image = result.detections, spreadsheet_text(result.source.name)
        rows = [
            [image, result.frame, *box, score, label, spreadsheet_text(self.names[label])]
            for box, score, label in _rows(found, found.boxes)
        ]
        self.csv.append(_csv_text(rows))

    def _write_coco(self, result: Result) -> None:
        found, items = result.for_scoring, []
        identifier = result.source.identifier if result.frame is None else result.stem
        image = {"image_id": identifier, "file_name": result.source.name}
        for box, score, label in _rows(found, to_xywh(found.boxes)):
            category = {"category_id": self.coco_ids[label], "category_name": self.names[label]}
            items.append({**image, **category, "bbox": box, "score": score})
        self.coco.extend(items)

    def _write_lines(self, folder: str, result: Result, lines: list[str]) -> None:
        with removed_on_failure(self.folder / folder / f"{result.stem}.txt") as path:
            path.write_text("".join(f"{line}\n" for line in lines))

    def _write_yolo(self, result: Result) -> None:
        found = result.detections
        boxes = to_xywh(found.boxes.astype(np.float64)) / ((result.width, result.height) * 2)
        boxes[:, :2] += boxes[:, 2:] / 2
        lines = ["{} {:.7f} {:.7f} {:.7f} {:.7f}".format(label, *box) for box, _, label in _rows(found, boxes, 7)]
        self._write_lines("yolo", result, lines)

    def _write_visdrone(self, result: Result) -> None:
        best = result.for_scoring[: max(CAPS)]
        lines = [
            "{},{},{},{},{:.7f},{},-1,-1".format(*box, score, self.visdrone_order.index(self.names[label]) + 1)
            for box, score, label in _rows(best, to_xywh(best.boxes))
        ]
        self._write_lines("visdrone", result, lines)
