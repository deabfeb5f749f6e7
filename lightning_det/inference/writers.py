"""Result files, written as the results come, so that memory doesn't grow with the input."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_det.data.formats import visdrone
from lightning_det.errors import UserError, require_choice
from lightning_det.files import spreadsheet_text
from lightning_det.inference.sources import Source
from lightning_det.metrics.visdrone import CAPS
from lightning_det.ops.boxes import to_xywh
from lightning_det.structures import Detections

FORMATS = ("json", "csv", "coco", "yolo", "visdrone")
SCORED_FORMATS = ("coco", "visdrone")


class Result(NamedTuple):
    source: Source
    frame: int | None
    width: int
    height: int
    detections: Detections

    @property
    def stem(self) -> str:
        return self.source.stem if self.frame is None else f"{self.source.stem}/{self.frame:06}"


def _rows(found: Detections, boxes: np.ndarray, decimals: int = 3) -> Iterator[tuple[list[float], float, int]]:
    columns = boxes.astype(np.float64).round(decimals), found.scores.astype(np.float64).round(7), found.labels
    return zip(*(column.tolist() for column in columns), strict=True)


@contextmanager
def _json_list(path: Path) -> Iterator[Any]:
    """Yields a function that appends. The list is closed even after an interruption, so what was found is kept."""
    with path.open("w", encoding="utf-8") as file:
        separator = "\n"

        def append(item: Any) -> None:
            nonlocal separator
            file.write(separator + json.dumps(item))
            separator = ",\n"

        file.write("[")
        try:
            yield append
        finally:
            file.write("\n]\n")


class ResultWriter(ExitStack):
    """`confidence` filters what people read. The formats meant for scoring get all that they are given."""

    def __init__(
        self,
        folder: Path,
        formats: Sequence[str],
        names: Sequence[str],
        confidence: float,
        category_ids: Mapping[int, int],
    ) -> None:
        super().__init__()
        for format in formats:
            require_choice("formats", format, FORMATS)
        if "visdrone" in formats and len(names) > len(visdrone.CLASS_NAMES):
            raise UserError(f"A VisDrone submission has ten classes, and this model has {len(names)}.")
        self.folder, self.formats, self.names, self.confidence = folder, {"json", *formats}, names, confidence
        self.coco_ids = {label: key for key, label in category_ids.items()}
        self.visdrone_order = visdrone.CLASS_NAMES if set(names) <= set(visdrone.CLASS_NAMES) else list(names)
        self.append_json = self.enter_context(_json_list(folder / "detections.json"))
        if "coco" in formats:
            self.append_coco = self.enter_context(_json_list(folder / "coco_results.json"))
        if "csv" in formats:
            file = (folder / "detections.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace")
            self.table = csv.writer(self.enter_context(file))
            self.table.writerow(["image", "frame", "x1", "y1", "x2", "y2", "score", "label", "name"])

    def write(self, result: Result) -> None:
        confident = result.detections[result.detections.scores > self.confidence]
        for format in self.formats:
            getattr(self, f"_{format}")(result, result.detections if format in SCORED_FORMATS else confident)

    def _json(self, result: Result, found: Detections) -> None:
        rows = [
            {"box": box, "score": score, "label": label, "name": self.names[label]}
            for box, score, label in _rows(found, found.boxes)
        ]
        frame = {} if result.frame is None else {"frame": result.frame}
        self.append_json(
            {"image": result.source.name, **frame, "width": result.width, "height": result.height, "detections": rows}
        )

    def _csv(self, result: Result, found: Detections) -> None:
        for box, score, label in _rows(found, found.boxes):
            self.table.writerow(
                [
                    spreadsheet_text(result.source.name),
                    result.frame,
                    *box,
                    score,
                    label,
                    spreadsheet_text(self.names[label]),
                ]
            )

    def _coco(self, result: Result, found: Detections) -> None:
        identifier = result.source.identifier if result.frame is None else result.stem
        image = {"image_id": int(identifier) if identifier.isdecimal() else identifier, "file_name": result.source.name}
        for box, score, label in _rows(found, to_xywh(found.boxes)):
            category = {"category_id": self.coco_ids.get(label, label + 1), "category_name": self.names[label]}
            self.append_coco({**image, **category, "bbox": box, "score": score})

    def _lines(self, folder: str, result: Result, lines: list[str]) -> None:
        path = self.folder / folder / f"{result.stem}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))

    def _yolo(self, result: Result, found: Detections) -> None:
        boxes = to_xywh(found.boxes.astype(np.float64)) / ((result.width, result.height) * 2)
        boxes[:, :2] += boxes[:, 2:] / 2
        self._lines(
            "yolo",
            result,
            ["{} {:.7f} {:.7f} {:.7f} {:.7f}".format(label, *box) for box, _, label in _rows(found, boxes, 7)],
        )

    def _visdrone(self, result: Result, found: Detections) -> None:
        best = found[: max(CAPS)]
        lines = [
            "{},{},{},{},{:.7f},{},-1,-1".format(*box, score, self.visdrone_order.index(self.names[label]) + 1)
            for box, score, label in _rows(best, to_xywh(best.boxes))
        ]
        self._lines("visdrone", result, lines)
