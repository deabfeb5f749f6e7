"""VisDrone2019-DET in its official layout: one folder or zip a split, holding images/ and annotations/."""

from collections.abc import Collection
from functools import partial
from itertools import islice
from pathlib import Path

from lightning_det.data.archives import extracted
from lightning_det.data.formats.layout import child_named, split_named_in
from lightning_det.data.formats.listing import PICTURE_SUFFIXES, Listing, splits_by_folder
from lightning_det.data.formats.pairing import Pairing
from lightning_det.data.formats.reading import Rows, has_yolo_rows, number_rows
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import REGION, Dataset, Finding
from lightning_det.errors import UserError

CLASS_NAMES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]
OTHERS = 11
FILES_SAMPLED = 10
COLUMNS = "left, top, width, height, score, category, truncation, occlusion"


def read_rows(path: Path, categories: int = OTHERS) -> list[tuple[int, tuple[float, float, float, float], float, int]]:
    """Line, box, score and category of each row of an annotation or result file."""
    rows = []
    for line, values in number_rows(path):
        if len(values) not in (6, 8):
            raise UserError(f"{path}, line {line}: {len(values)} values, but a VisDrone row has 8: {COLUMNS}.")
        left, top, width, height, score, category = values[:6]
        if not (0 <= category <= categories and category.is_integer()):
            raise UserError(f"{path}, line {line}: category {category:g} is not one of VisDrone's 0 to {categories}.")
        rows.append((line, (left, top, left + width, top + height), score, int(category)))
    return rows


def read_annotation(path: Path, findings: list[Finding]) -> Rows:
    rows = Rows(path)
    for line, box, score, category in read_rows(path):
        if category == OTHERS:
            findings.append(Finding("unscored_category", str(path), f"line {line}"))
        else:
            rows.add(line, box, category - 1 if category else REGION, ignored=category == 0 or score == 0)
    return rows


def _with_images(place: Path) -> Path | None:
    """Archives and their unpackers often add one more folder of the same name."""
    folder = extracted(place) if place.is_file() else place
    homes = [folder, *sorted(folder.glob("[!_.]*/"))]
    return next((home for home in homes if child_named(home, "images")), None)


def _places(root: Path) -> list[Path]:
    """Folders before zips, and test-dev before test-challenge, which has no labels."""
    usable = [path for path in root.glob("[!._]*") if path.is_dir() or path.suffix.lower() == ".zip"]
    return sorted(
        usable, key=lambda path: ("challenge" in path.name, path.is_file(), "DET" not in path.name, path.name)
    )


def recognises(root: Path) -> bool:
    if not root.is_dir():
        return False
    homes = [root, *root.glob("[!._]*/"), *root.glob("[!._]*/[!._]*/")]
    for folder in filter(None, (child_named(home, "annotations") for home in homes if child_named(home, "images"))):
        if sample := list(islice(files_below(folder, {".txt"}), FILES_SAMPLED)):
            return not any(map(has_yolo_rows, sample))
    # A test split may come without labels.
    unlabelled = [folder for folder in root.glob("VisDrone*/images") if not (folder.parent / "labels").exists()]
    return bool(unlabelled) or any(root.glob("VisDrone*.zip"))


def _add_folder(listing: Listing, folder: Path, split: str | None) -> None:
    """Without a `split`, the folders inside images/ may name one."""
    top, annotations = child_named(folder, "images") or folder, child_named(folder, "annotations")
    pictures = list(files_below(top, PICTURE_SUFFIXES))
    images = [path for path in pictures if path.suffix.lower() in IMAGE_SUFFIXES]
    pairing = Pairing(images, files_below(annotations, {".txt"}) if annotations else (), "annotations")
    for name, members in ({split: images} if split else splits_by_folder(images, pairing, folder)).items():
        named = [(image, image.relative_to(top).as_posix()) for image in members]
        listing.add_paired(name, named, pairing, partial(read_annotation, findings=listing.findings[name]))
    listing.note_unused(pictures, pairing)


def read(root: Path, wanted: Collection[str]) -> Dataset:
    listing = Listing(root)
    if child_named(root, "images"):
        _add_folder(listing, root, None)
        return Dataset("visdrone", list(CLASS_NAMES), listing.build(wanted))
    used: dict[str, Path] = {}
    for place in _places(root):
        split = split_named_in(Path(place.name))
        if split in used:
            if place.stem != used[split].stem:
                listing.findings[split].append(
                    Finding("folder_passed_over", str(place), f"{split} is {used[split].name}")
                )
        elif split and split in wanted and (folder := _with_images(place)):
            _add_folder(listing, folder, split)
            used[split] = place
        elif split is None and place.is_dir() and _with_images(place):
            listing.note("folder_passed_over", place, "its name says no split")
    return Dataset("visdrone", list(CLASS_NAMES), listing.build(wanted))
