"""VisDrone2019-DET in its official layout: one folder or zip a split, holding images/ and annotations/."""

from collections.abc import Collection
from pathlib import Path

from lightning_det.data.archives import extracted
from lightning_det.data.formats.reading import Rows, SplitBuilder, number_rows, split_named_in
from lightning_det.data.images import IMAGE_SUFFIXES, files_below
from lightning_det.data.records import REGION, Dataset, Finding, Split
from lightning_det.errors import UserError

CLASS_NAMES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]
OTHERS = 11
COLUMNS = "left, top, width, height, score, category, truncation, occlusion"


def read_rows(path: Path) -> list[tuple[int, tuple[float, float, float, float], float, int]]:
    """Line, box, score and category of each row of an annotation or result file."""
    rows = []
    for line, values in number_rows(path):
        if len(values) not in (6, 8):
            raise UserError(f"{path}, line {line}: {len(values)} values, but a VisDrone row has 8: {COLUMNS}.")
        left, top, width, height, score, category = values[:6]
        if not (0 <= category <= OTHERS and category.is_integer()):
            raise UserError(f"{path}, line {line}: category {category:g} is not one of VisDrone's 0 to {OTHERS}.")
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


def _read_split(folder: Path) -> Split:
    builder = SplitBuilder()
    annotations = {
        file.relative_to(folder / "annotations").with_suffix(""): file
        for file in files_below(folder / "annotations", {".txt"})
    }
    unused = set(annotations.values())
    for path in files_below(folder / "images", IMAGE_SUFFIXES):
        name = path.relative_to(folder / "images")
        file = annotations.get(name.with_suffix(""))
        builder.add(path, name.as_posix(), read_annotation(file, builder.findings) if file else None)
        unused -= {file}
    builder.add_orphans(unused)
    return builder.finish()


def _with_images(place: Path) -> Path | None:
    """Archives and their unpackers often add one more folder of the same name."""
    folder = extracted(place) if place.is_file() else place
    return next(
        (path.parent for path in [folder / "images", *sorted(folder.glob("[!_.]*/images"))] if path.is_dir()), None
    )


def _places(root: Path, split: str) -> list[Path]:
    """Folders before zips, and test-dev before test-challenge, which has no labels."""
    candidates = (
        [root] if (root / "images").is_dir() else [path for path in root.iterdir() if not path.name.startswith(".")]
    )
    named = [path for path in candidates if split_named_in(Path(path.name)) == split]
    usable = [path for path in named if path.is_dir() or path.suffix.lower() == ".zip"]
    return sorted(
        usable, key=lambda path: ("challenge" in path.name, path.is_file(), "DET" not in path.name, path.name)
    )


def recognises(root: Path) -> bool:
    patterns = (
        "annotations/*.txt",
        "*/annotations/*.txt",
        "*/*/annotations/*.txt",
        "VisDrone*.zip",
        "VisDrone*/images",
    )
    return root.is_dir() and any(next(root.glob(pattern), None) for pattern in patterns)


def read(root: Path, wanted: Collection[str]) -> Dataset:
    folders = {split: next(filter(None, map(_with_images, _places(root, split))), None) for split in wanted}
    if (root / "images").is_dir() and "train" in wanted and not split_named_in(Path(root.name)):
        folders["train"] = root
    return Dataset(
        "visdrone", list(CLASS_NAMES), {split: _read_split(folder) for split, folder in folders.items() if folder}
    )
