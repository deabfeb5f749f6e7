"""Result files, written as the results come: memory doesn't grow with the input, and a stop loses nothing."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lightning_det.data.formats import visdrone
from lightning_det.errors import UserError, require_choice
from lightning_det.files import GrowingFile, removed_on_failure
from lightning_det.inference.capture import Capture
from lightning_det.inference.prelabels import DATASET, Annotations, Picture
from lightning_det.inference.sources import Source
from lightning_det.inference.tables import CountsTable, Table
from lightning_det.metrics.visdrone import CAPS
from lightning_det.ops.boxes import to_xywh
from lightning_det.structures import NO_TRACK, Detections

if TYPE_CHECKING:
    from lightning_det.inference.georeference import Georeference

FILES = {
    "json": "detections.json",
    "csv": "detections.csv",
    "coco": "coco_results.json",
    "geojson": "detections.geojson",
}
COUNTS, MOT = "counts.csv", "mot"
FOLDERS = ("yolo", "visdrone")  # of one text file an image
CATEGORY_NAMES = "visdrone/classes.txt"  # for `eval`, where the classes are not VisDrone's
SCORED_FORMATS = ("coco", "visdrone")
CSV_COLUMNS = ("image", "frame", "x1", "y1", "x2", "y2", "score", "label", "name")
MAP_COLUMNS = ("longitude", "latitude", "width_m", "height_m")
DEGREE_DECIMALS = 9  # a tenth of a millimetre
# A raster may hold a million objects, which would take gigabytes as Python's lists and dictionaries.
ROWS_AT_ONCE = 10_000


class Request(NamedTuple):
    """What `predict` is asked for. conf/predict.yaml explains it."""

    formats: Collection[str]
    annotate: bool
    track: bool
    frame_stride: int
    scoring_confidence: float  # for the SCORED_FORMATS
    category_ids: Mapping[int, int]  # a COCO dataset's own ids, each with its label


class Result(NamedTuple):
    source: Source
    frame: int | None
    width: int
    height: int
    detections: Detections  # what people read
    for_scoring: Detections  # with weak guesses and several labels an object, for the SCORED_FORMATS
    capture: Capture = Capture()
    georeference: Georeference | None = None
    pictures: Iterable[Picture] = ()  # of the pre-labelled dataset

    @property
    def stem(self) -> str:
        return self.source.stem if self.frame is None else f"{self.source.stem}/{self.frame:06}"


def check_formats(formats: Collection[str], class_names: Sequence[str]) -> None:
    for format in formats:
        require_choice("formats", format, [*FILES, *FOLDERS, DATASET])
    if "visdrone" in formats and len(class_names) > len(visdrone.CLASS_NAMES):
        raise UserError(f"A VisDrone submission has ten classes, and this model has {len(class_names)}.")


def result_names(request: Request, sources: Sequence[Source]) -> list[str]:
    """The files that a ResultWriter will make; for a video's frames, their folder with a closing slash."""
    formats = request.formats
    own = [f"{source.stem}/" if source.is_video else f"{source.stem}.txt" for source in sources]
    names = [name for format, name in FILES.items() if format in ("json", *formats)]
    names += [CATEGORY_NAMES] if "visdrone" in formats else []
    names += [COUNTS, f"{DATASET}/"] if DATASET in formats else [COUNTS]
    names += [_mot_name(source) for source in sources if request.track and source.is_video]
    return names + [f"{format}/{name}" for format in FOLDERS if format in formats for name in own]


def _rows(found: Detections, boxes: np.ndarray, decimals: int = 3) -> Iterator[tuple[list[float], float, int]]:
    columns = boxes.astype(np.float64).round(decimals), found.scores.astype(np.float64).round(7), found.labels
    return zip(*(column.tolist() for column in columns), strict=True)


def _mot_name(source: Source) -> str:
    return f"{MOT}/{source.stem}.txt"


def _in_parts(found: Detections) -> Iterator[Detections]:
    return (found[start : start + ROWS_AT_ONCE] for start in range(0, len(found), ROWS_AT_ONCE))


def _track_ids(found: Detections) -> list[int | None]:
    tracks = [NO_TRACK] * len(found) if found.tracks is None else found.tracks.tolist()
    return [None if track == NO_TRACK else track for track in tracks]


class _JsonList(GrowingFile):
    """One item a line."""

    def __init__(self, path: Path, before: str = "", after: str = "") -> None:
        super().__init__(path, f"{before}[", f"\n]{after}\n")
        self.separator = "\n"

    def extend(self, items: Sequence[Any]) -> None:
        if items:
            self.add_text(",\n".join(map(json.dumps, items)))

    def add_text(self, text: str, *more: str) -> None:
        self.append(self.separator + text, *more)
        self.separator = ",\n"


class ResultWriter(ExitStack):
    """Writes each Result into `folder`, as detections.json, counts.csv and in the further formats.

    `names` are the model's classes, and `chosen` the labels that were asked for, if not all.
    """

    def __init__(
        self,
        folder: Path,
        request: Request,
        sources: Sequence[Source],
        names: Sequence[str],
        chosen: Collection[int] | None,
    ) -> None:
        super().__init__()
        formats, category_ids = request.formats, request.category_ids
        self.folder, self.formats, self.names = folder, formats, names
        self.has_tracks, self.has_maps = request.track, any(source.is_raster for source in sources)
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
            columns = [*CSV_COLUMNS, *(["track"] if self.has_tracks else []), *(MAP_COLUMNS if self.has_maps else [])]
            self.csv = self.enter_context(closing(Table(folder / FILES["csv"], columns)))
        if "geojson" in formats:
            collection = _JsonList(folder / FILES["geojson"], '{"type": "FeatureCollection", "features": ', "}")
            self.geojson = self.enter_context(closing(collection))
        if DATASET in formats:
            self.dataset = self.enter_context(closing(Annotations(folder, names)))
        self.counts = self.enter_context(closing(CountsTable(folder / COUNTS, names, chosen)))

    def write(self, result: Result) -> None:
        self._write_json(result)
        self.counts.add(result.source, result.detections, result.capture)
        if result.detections.tracks is not None:
            self._write_mot(result)
        further = {"csv": self._write_csv, "coco": self._write_coco, "geojson": self._write_geojson}
        further |= {"yolo": self._write_yolo, "visdrone": self._write_visdrone}
        for format, write in further.items():
            if format in self.formats:
                write(result)

    def write_pictures(self, result: Result) -> None:
        """A step of its own, as a raster's chips are cut only now, which takes a while."""
        if DATASET in self.formats:
            self.dataset.extend(result.pictures)

    def _json_rows(self, found: Detections) -> str:
        rows = [
            {"box": box, "score": score, "label": label, "name": self.names[label]}
            for box, score, label in _rows(found, found.boxes)
        ]
        if self.has_tracks:
            rows = [{**row, "track": track} for row, track in zip(rows, _track_ids(found), strict=True)]
        return json.dumps(rows)[1:-1]

    def _write_json(self, result: Result) -> None:
        frame = {} if result.frame is None else {"frame": result.frame}
        head = json.dumps({"image": result.source.name, **frame, "width": result.width, "height": result.height})
        rows = map(self._json_rows, _in_parts(result.detections))
        parts = [f'{head[:-1]}, "detections": [{next(rows, "")}', *(f", {more}" for more in rows)]
        parts[-1] += "]}"
        self.json.add_text(*parts)

    def _write_csv(self, result: Result) -> None:
        for found in _in_parts(result.detections):
            rows = [
                [result.source.name, result.frame, *box, score, label, self.names[label]]
                for box, score, label in _rows(found, found.boxes)
            ]
            if self.has_tracks:
                rows = [[*row, track] for row, track in zip(rows, _track_ids(found), strict=True)]
            if self.has_maps:
                places = [[None] * len(MAP_COLUMNS)] * len(rows)
                if result.georeference:
                    _, centres, sizes = result.georeference.footprints(found.boxes)
                    places = np.c_[centres.round(DEGREE_DECIMALS), sizes.round(3)].tolist()
                rows = [row + place for row, place in zip(rows, places, strict=True)]
            self.csv.extend(rows)

    def _write_geojson(self, result: Result) -> None:
        if result.georeference is None:
            return
        for found in _in_parts(result.detections):
            corners, _, sizes = result.georeference.footprints(found.boxes)
            rings, features = corners[:, [0, 1, 2, 3, 0]].round(DEGREE_DECIMALS).tolist(), []
            for ring, ((width, height), score, label) in zip(rings, _rows(found, sizes), strict=True):
                facts = {
                    "name": self.names[label],
                    "score": score,
                    "image": result.source.name,
                    "width_m": width,
                    "height_m": height,
                }
                features.append(
                    {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": facts}
                )
            self.geojson.extend(features)

    def _write_mot(self, result: Result) -> None:
        """MOTChallenge's rows, which count frames from 1."""
        assert result.frame is not None
        found, path = result.detections, self.folder / _mot_name(result.source)
        lines = [
            "{},{},{},{},{},{},{},-1,-1,-1\n".format(result.frame + 1, track, *box, score)
            for (box, score, _), track in zip(_rows(found, to_xywh(found.boxes)), _track_ids(found), strict=True)
            if track is not None
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.writelines(lines)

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
