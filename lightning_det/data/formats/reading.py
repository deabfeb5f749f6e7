"""What the format readers share: text, tables of numbers, and the cleaning of boxes."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.data.headers import Header, read_header
from lightning_det.data.records import REGION, Finding, LabelledImage, Split
from lightning_det.errors import UserError

MAX_LABEL_BYTES = 64 * 2**20
MAX_BOXES = 100_000
MAX_COORDINATE = 1e9
# Normalised coordinates are rounded when saved; an overhang this small is not worth reporting.
EDGE_TOLERANCE = 0.05
# It draws on the upright image, but exports the size of the stored one.
LABEL_STUDIO = "Label Studio"


def first_bytes(path: Path) -> bytes:
    """Enough to tell what a file is. Without its zero bytes, UTF-16 looks like the rest."""
    with path.open("rb") as file:
        return file.read(2**14).replace(b"\0", b"").replace(b"\r", b"\n")


def read_bytes(path: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise UserError(f"{path}: larger than the limit of {limit // 2**20} MiB for such a file.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def number(value: Any, where: str) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if not abs(result) < MAX_COORDINATE:
        raise UserError(f"{where}: '{str(value)[:40]}' is not a usable number.")
    return result


def number_rows(path: Path) -> Iterator[tuple[int, list[float]]]:
    """Each line's number and values, which semicolons, commas or spaces may separate."""
    lines = read_text(path).splitlines()
    if len(lines) > 2 * MAX_BOXES:
        raise UserError(f"{path}: more than the limit of {MAX_BOXES:,} boxes in an image.")
    for line_number, line in enumerate(lines, 1):
        line = line.rstrip(",; \t").replace('"', "")
        # A comment has a space after its sign; `#N/A` is a spreadsheet's error, and must not pass as one.
        if not line.strip() or line.lstrip().startswith("# "):
            continue
        fields = line.split(";" if ";" in line else "," if "," in line else None)
        try:
            values = list(map(float, fields))
            usable = sum(map(abs, values)) < MAX_COORDINATE
        except ValueError:
            usable = False
        if not usable:
            where = f"{path}, line {line_number}"
            if re.search(r"\d,\d", line) and re.search(r"\d[;\s]+\d", line):
                raise UserError(f"{where}: '{line[:60]}' seems to have decimal commas. Write decimals with a point.")
            values = [number(field.strip(), where) for field in fields]
        yield line_number, values


def has_yolo_rows(path: Path) -> bool:
    """Whether a line near the start is a class and then four or more fractions."""
    fraction = rb"[ \t,;]+-?([01]?\.\d+|[01]\.?|\d(\.\d*)?[eE]-\d+)"
    rows = re.finditer(rb"(?m)^\W*\d+(\.0*)?(%b){4,}[\s,;]*$" % fraction, first_bytes(path))
    return any(b"." in row[0] or len(row[0].split()) == 5 for row in rows)


def around_rotated(box: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box that encloses `box` turned about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = (x2 - x1) * cosine + (y2 - y1) * sine, (x2 - x1) * sine + (y2 - y1) * cosine
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


def _turn_upright(boxes: np.ndarray, header: Header) -> np.ndarray:
    """Boxes drawn on the stored pixels of an image whose EXIF orientation swaps its sides."""
    x1, y1, x2, y2 = boxes[:, [1, 0, 3, 2]].T
    if header.orientation in (6, 7):
        x1, x2 = header.width - x2, header.width - x1
    if header.orientation in (7, 8):
        y1, y2 = header.height - y2, header.height - y1
    return np.stack([x1, y1, x2, y2], 1)


class Rows:
    """One image's labels as a file gave them."""

    def __init__(
        self,
        file: Path,
        normalised: bool = False,
        stated_size: tuple[float, float] | None = None,
        subject: str = "the image",
        upright: bool = False,
    ) -> None:
        self.file, self.normalised, self.stated_size, self.subject = file, normalised, stated_size, subject
        self.upright = upright  # The boxes are on the upright image, even if the stated size is the stored one.
        self.values: list[tuple[float, ...]] = []
        self.places: list[int | str] = []

    def add(self, place: int | str, box: Sequence[float], label: int, ignored: bool = False) -> None:
        if len(self.values) == MAX_BOXES:
            raise UserError(f"{self.file}: more than the limit of {MAX_BOXES:,} boxes in an image.")
        self.values.append((*box, label, ignored))
        self.places.append(place)

    def states_stored_size(self, header: Header) -> bool:
        return header.orientation >= 5 and self.stated_size == (header.height, header.width) != header[:2]

    def fit(self, width: int, height: int) -> bool:
        return all(x2 <= width + 1 and y2 <= height + 1 for _, _, x2, y2, *_ in self.values)

    def cleaned(self, header: Header, findings: list[Finding]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Boxes in upright pixels, labels and ignore flags. Each object dropped or clipped is a finding."""
        table = np.array(self.values, np.float64).reshape(-1, 6)
        limits = np.array(header[:2] * 2)
        boxes = table[:, :4] * limits if self.normalised else table[:, :4]
        if self.states_stored_size(header):
            boxes = boxes if self.upright else _turn_upright(boxes, header)
        elif self.stated_size and all(self.stated_size) and self.stated_size != header[:2]:
            stated = "{:g} x {:g}".format(*self.stated_size)
            raise UserError(
                f"{self.file}: the labels say {stated}, but {self.subject} is {header.width} x {header.height}."
            )
        clipped = boxes.clip(0, limits)
        empty = (boxes[:, 2:] <= boxes[:, :2]).any(1)
        outside = (clipped[:, 2:] <= clipped[:, :2]).any(1) & ~empty
        repeated = np.ones(len(table), bool)
        repeated[list({row: index for index, row in reversed(list(enumerate(self.values)))}.values())] = False
        repeated &= ~(empty | outside)
        kept = ~(empty | outside | repeated)
        overhanging = kept & (np.abs(boxes - clipped) > EDGE_TOLERANCE).any(1)
        kinds = {"dropped_empty": empty, "dropped_outside": outside, "dropped_repeat": repeated, "clipped": overhanging}
        for index in np.flatnonzero((~kept | overhanging) & (table[:, 4] != REGION)):
            kind, place = next(kind for kind, rows in kinds.items() if rows[index]), self.places[index]
            findings.append(Finding(kind, str(self.file), f"line {place}" if isinstance(place, int) else place))
        return clipped[kept].astype(np.float32), table[kept, 4].astype(np.int64), table[kept, 5] > 0


class SplitBuilder:
    def __init__(self, findings: list[Finding] | None = None) -> None:
        self.images: list[LabelledImage] = []
        self.findings = [] if findings is None else findings
        self.labelled = False
        self._undecided: dict[int, tuple[Rows, Header]] = {}

    def add(self, path: Path, name: str, rows: Rows | None, identifier: str | None = None) -> None:
        header = read_header(path)
        if rows is None:
            self.findings.append(Finding("image_without_labels", str(path)))
        self.labelled |= rows is not None
        if rows and rows.states_stored_size(header):
            self._undecided[len(self.images)], rows = (rows, header), None
        cleaned = (rows or Rows(path)).cleaned(header, self.findings)
        self.images.append(LabelledImage(path, name, identifier or path.stem, header.width, header.height, *cleaned))

    def finish(self) -> Split:
        """Labels that state the stored size of turned images were all drawn one way: the way in which more fit."""
        pending = self._undecided.values()
        lead = sum(
            rows.fit(header.width, header.height) - rows.fit(header.height, header.width) for rows, header in pending
        )
        for index, (rows, header) in self._undecided.items():
            rows.upright |= lead > 0
            boxes, labels, ignored = rows.cleaned(header, self.findings)
            self.images[index] = self.images[index]._replace(boxes=boxes, labels=labels, ignored=ignored)
        return Split(self.images, self.labelled, self.findings)
