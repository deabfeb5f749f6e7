"""Fetching VisDrone when no `data.root` is given."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from lightning_det.data.archives import download_zip
from lightning_det.data.images import IMAGE_SUFFIXES
from lightning_det.errors import UserError
from lightning_det.files import cache_folder

ARCHIVES = {
    "train": ("VisDrone2019-DET-train.zip", 6471),
    "val": ("VisDrone2019-DET-val.zip", 548),
    "test": ("VisDrone2019-DET-test-dev.zip", 1610),
}


def _check_counts(expected: int, names: list[str]) -> None:
    paths = [Path(name) for name in names if not name.startswith("__MACOSX")]
    for folder, suffixes in (("images", IMAGE_SUFFIXES), ("annotations", {".txt"})):
        found = sum(path.parent.name == folder and path.suffix in suffixes for path in paths)
        if found != expected:
            raise UserError(f"it holds {found} {folder} instead of {expected}")


def download_visdrone(url: str, splits: Collection[str]) -> Path:
    root = cache_folder() / "visdrone"
    for split in splits:
        name, images = ARCHIVES[split]
        try:
            download_zip(f"{url.rstrip('/')}/{name}", root / name, partial(_check_counts, images))
        except UserError as error:
            raise UserError(
                f"Could not download {name} from {url} ({error}). Give data.root=DIR, a folder with VisDrone's "
                "folders or zips, or try +experiment=demo, which needs no data."
            ) from error
    return root
