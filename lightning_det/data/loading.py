"""From the `data` settings to a Dataset."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.data.archives import extracted
from lightning_det.data.demo import demo_root
from lightning_det.data.download import download_visdrone
from lightning_det.data.formats import coco, visdrone, voc, yolo
from lightning_det.data.holdout import hold_out
from lightning_det.data.images import check_decodes
from lightning_det.data.records import Dataset, Split
from lightning_det.errors import UserError, require_choice
from lightning_det.host import usable_cores
from lightning_det.importing import locate
from lightning_det.settings.data import DataSettings
from lightning_det.settings.parsing import parse

log = logging.getLogger(__name__)
READERS: dict[str, Any] = {"visdrone": visdrone, "yolo": yolo, "voc": voc, "coco": coco}
SPLITS = ("train", "val", "test")


def _root(format: str, root: str) -> Path:
    path = Path(root).expanduser().absolute()
    if not path.exists():
        raise UserError(f"data.root: {path} does not exist.")
    if path.is_file() and path.suffix.lower() == ".zip":
        path = extracted(path)
        while (
            len(inside := [item for item in path.glob("[!.]*") if item.name != "__MACOSX"]) == 1 and inside[0].is_dir()
        ):
            path = inside[0]
    if not READERS[format].recognises(path):
        if other := next((name for name, reader in READERS.items() if reader.recognises(path)), None):
            raise UserError(f"{root} is in the {other} format, not {format}. Add data={other}.")
        raise UserError(f"{root} holds no {format} dataset, nor one in the other formats ({', '.join(READERS)}).")
    return path


def _read_with_own_reader(reader: str, root: str | None, splits: list[str]) -> Dataset:
    """`reader` is the dotted path of a function from a root and split names to a Dataset."""
    if root is None:
        raise UserError(f"data.format={reader} needs data.root=DIR.")
    dataset = locate(reader)(Path(root).expanduser().absolute(), splits)
    if not isinstance(dataset, Dataset):
        raise UserError(f"{reader} must return a Dataset, not a {type(dataset).__name__}.")
    dataset.splits = {name: split for name, split in dataset.splits.items() if name in splits}
    return dataset


def _read(settings: DataSettings, splits: Collection[str]) -> Dataset:
    format, root, ordered = settings.format, settings.root, [split for split in SPLITS if split in splits]
    if "." not in format:
        require_choice("data.format", format, [*READERS, "demo"])
    if "." in format:
        dataset = _read_with_own_reader(format, root, ordered)
    elif format == "demo":
        if root is not None:
            raise UserError("The demo data is generated and takes no data.root. Add data=visdrone, yolo, coco or voc.")
        dataset = yolo.read(demo_root(), ordered)
    elif root is not None:
        dataset = READERS[format].read(_root(format, str(root)), ordered)
    elif format == "visdrone":
        dataset = visdrone.read(download_visdrone(str(settings.url), ordered), ordered)
    else:
        raise UserError(f"data={format} needs data.root=DIR.")
    dataset.splits = {name: split for name, split in dataset.splits.items() if len(split)}
    return dataset


def _with_validation(settings: DataSettings, splits: set[str]) -> Dataset:
    """Without a validation split, or with `holdout`, one is cut from train."""
    dataset = _read(settings, splits - {"val"} | {"train"} if settings.holdout else splits | {"val"})
    if not dataset.splits.keys() & {"train", "val"} and "train" not in splits:
        dataset = _read(settings, splits | {"train"})
    if "train" in dataset.splits and "val" not in dataset.splits:
        cut = hold_out(dataset.splits["train"], settings.val_fraction, settings.split_seed)
        dataset.splits["train"], dataset.splits["val"] = cut
        log.info("Validating on %d images held out of train.", len(cut[1]))
    return dataset


def load_dataset(
    settings: DataSettings | Mapping[str, Any], required: Collection[str], optional: Collection[str] = ()
) -> Dataset:
    """Only the named splits are read, and what it takes to tell train from val."""
    if isinstance(settings, Mapping):
        root = settings.get("root")
        settings = parse(DataSettings, {**settings, "root": root and os.fspath(root)}, "data")
    assert isinstance(settings, DataSettings)
    wanted = [split for split in SPLITS if split in (*required, *optional)]
    dataset = (_with_validation if {"train", "val"} & set(required) else _read)(settings, set(wanted))
    if missing := [split for split in required if split not in dataset.splits]:
        raise UserError(f"{settings.root} has no images for the {missing[0]} split.")
    dataset.splits = {name: _limited(dataset.splits[name], name, settings) for name in wanted if name in dataset.splits}
    for name, split in dataset.splits.items():
        counts = Counter(finding.kind for finding in split.findings if finding.kind != "unscored_category")
        notes = "".join(f", {count} {kind.replace('_', ' ')}" for kind, count in counts.items())
        log.info("%s: %d images, %d boxes%s", name, len(split), (~split.ignored).sum(), notes)
    return dataset


def _limited(split: Split, name: str, settings: DataSettings) -> Split:
    if (limit := getattr(settings, f"{name}_images")) is None:
        return split
    return split if limit >= len(split) else split.subset(np.arange(limit) * len(split) // limit)


def require_labels(dataset: Dataset, name: str) -> Split:
    split = dataset.splits[name]
    if split.ignored.all():
        raise UserError(
            f"The {name} split has no labelled objects. Images without labels can only be used with `predict`."
        )
    return split


def undecodable(split: Split) -> list[str]:
    """One message for each image that is truncated or damaged."""

    def problem(index: int) -> str | None:
        try:
            check_decodes(split[index].path)
        except UserError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(filter(None, pool.map(problem, range(len(split)))))
