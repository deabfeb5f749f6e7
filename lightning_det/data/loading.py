"""From the `data` settings to a Dataset."""

import logging
import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_det.data import holdout_v1
from lightning_det.data.archives import extracted
from lightning_det.data.classes import choose_classes
from lightning_det.data.demo import demo_root
from lightning_det.data.download import download_visdrone
from lightning_det.data.findings import identical_across_splits, summarise
from lightning_det.data.formats import visdrone, yolo
from lightning_det.data.formats.detecting import READERS, likeliest_format
from lightning_det.data.formats.layout import SPLITS
from lightning_det.data.images import printable, read_small_grey
from lightning_det.data.records import Dataset, Split
from lightning_det.errors import UserError, require_choice
from lightning_det.host import usable_cores
from lightning_det.importing import locate
from lightning_det.settings.data import DataSettings
from lightning_det.settings.parsing import parse

log = logging.getLogger(__name__)
Settings = DataSettings | Mapping[str, Any]


def _typed(settings: Settings) -> DataSettings:
    if isinstance(settings, DataSettings):
        return settings
    root = settings.get("root")
    return parse(DataSettings, {**settings, "root": root and os.fspath(root)}, "data")


def _unpacked_root(root: str) -> Path:
    path = Path(os.path.abspath(Path(root).expanduser()))
    if not path.exists():
        raise UserError(f"data.root: {path} does not exist.")
    if path.is_file() and path.suffix.lower() == ".zip":
        path = extracted(path)
        while (
            len(inside := [item for item in path.glob("[!.]*") if item.name != "__MACOSX"]) == 1 and inside[0].is_dir()
        ):
            path = inside[0]
    return path


def format_of(settings: Settings) -> str:
    """`data.format`, with `auto` settled by what `data.root` holds."""
    settings = _typed(settings)
    format, root = settings.format, settings.root
    if "." not in format:
        require_choice("data.format", format, ["auto", *READERS, "demo"])
    if root is None or format not in ("auto", *READERS):
        return "visdrone" if format == "auto" else format
    path = _unpacked_root(root)
    if format != "auto" and READERS[format].recognises(path):
        return format
    found = likeliest_format(path)
    if format == "auto" and found is None:
        raise UserError(f"{root} holds no labels in any of the formats {', '.join(READERS)}.")
    if format != "auto" and found is not None:
        raise UserError(f"{root} is in the {found} format, not {format}. Give data={found}, or leave data= out.")
    # Where nothing is recognised, the named format's reader can tell best what is wrong.
    return found or format


def _read_with_own_reader(reader: str, root: str | None, splits: list[str]) -> Dataset:
    """`reader` is the dotted path of a function from a root and split names to a Dataset."""
    if root is None:
        raise UserError(f"data.format={reader} needs data.root=DIR.")
    dataset = locate(reader)(Path(root).expanduser().absolute(), splits)
    if not isinstance(dataset, Dataset):
        raise UserError(f"{reader} must return a Dataset, not a {type(dataset).__name__}.")
    dataset.splits = {name: split for name, split in dataset.splits.items() if name in splits}
    return dataset


def _read(settings: DataSettings, splits: Collection[str]) -> tuple[Dataset, Path]:
    """The dataset, and the folder that it lies in."""
    format, root, ordered = settings.format, settings.root, [split for split in SPLITS if split in splits]
    if "." in format:
        dataset, path = _read_with_own_reader(format, root, ordered), Path(str(root)).expanduser().absolute()
    elif format == "demo":
        if root is not None:
            raise UserError("The demo data is generated and takes no data.root. Add data=auto.")
        dataset = yolo.read(path := demo_root(), ordered)
    elif root is not None:
        dataset = READERS[format].read(path := _unpacked_root(root), ordered)
    elif format == "visdrone":
        dataset = visdrone.read(path := download_visdrone(str(settings.url), ordered), ordered)
    else:
        raise UserError(f"data={format} needs data.root=DIR.")
    for name in [name for name, split in dataset.splits.items() if not split]:
        for line in summarise(dataset.splits.pop(name).findings):
            log.warning("%s is empty. %s", name, line)
    return dataset, path if path.is_dir() else path.parent


def _read_for_validation(settings: DataSettings, splits: set[str]) -> tuple[Dataset, Path]:
    """With val if the dataset has one to use, and otherwise with train to cut it from."""
    dataset, folder = _read(settings, splits - {"val"} | {"train"} if settings.holdout else splits | {"val"})
    if not dataset.splits.keys() & {"train", "val"} and "train" not in splits:
        return _read(settings, splits | {"train"})
    return dataset, folder


def _names_from(folder: Path, split: Split) -> list[str]:
    return [printable(os.path.relpath(image.path, folder)).replace(os.sep, "/") for image in split]


def _ending(name: str, parts: int) -> tuple[str, ...]:
    return Path(name).with_suffix("").parts[-parts:]


def _places_of(stored: Collection[str], names: list[str]) -> list[int]:
    """If the dataset was converted or is reached by another root since, its images' paths still end as they did."""
    exact = set(stored)
    if places := [place for place, name in enumerate(names) if name in exact]:
        return places
    for parts in range(1, max((name.count("/") + 2 for name in stored), default=0)):
        endings = {_ending(name, parts) for name in stored}
        places = [place for place, name in enumerate(names) if _ending(name, parts) in endings]
        if len(places) == len(stored):
            return places
    return []


def _cut_validation(dataset: Dataset, folder: Path, settings: DataSettings, held_out: Collection[str]) -> None:
    train = dataset.splits["train"]
    names = _names_from(folder, train)
    if held := _places_of(held_out, names):
        log.info("Validating on the %d images that the run held out of train.", len(held))
        if len(held) < len(held_out):
            log.warning("%d more were held out, and are no longer in the dataset.", len(held_out) - len(held))
    else:
        from lightning_det.data.holdout import hold_out

        if held_out:
            log.warning("The images that the run held out are not in this dataset, so others are chosen.")
        held = hold_out(train, settings.val_fraction, settings.split_seed)
        log.info("Validating on %d images held out of train.", len(held))
    dataset.splits["val"] = train.subset(held)
    dataset.splits["val"].findings = []
    dataset.splits["train"] = train.subset(sorted(set(range(len(train))) - set(held)))
    dataset.held_out = [names[index] for index in held]


def version_1_held_out(settings: Settings) -> list[str]:
    """The held-out images of a run that stored only `data.val_fraction` and `data.split_seed`."""
    settings = replace(_typed(settings), format=format_of(settings))
    dataset, folder = _read_for_validation(settings, {"val"})
    if "val" in dataset.splits or "train" not in dataset.splits:
        return []
    train = dataset.splits["train"]
    unseen = {finding.file for finding in train.findings if finding.kind == "added_to_train"}
    # A COCO file names its images, and they were read whatever their suffix.
    suffixes = "" if dataset.format == "coco" else holdout_v1.IMAGE_SUFFIXES
    seen = [str(image.path) not in unseen and image.name.lower().endswith(suffixes) for image in train]
    train = train.subset(np.flatnonzero(seen))
    held = holdout_v1.hold_out([image.name for image in train], settings.val_fraction, settings.split_seed)
    return _names_from(folder, train.subset(held))


def _report(dataset: Dataset) -> None:
    if dataset.unnamed_classes:
        log.info("No file names the classes, so they go by their numbers. A classes.txt names them, one a line.")
    for name, split in dataset.splits.items():
        log.info("%s: %d images, %d boxes", name, len(split), (~split.ignored).sum())
        for line in summarise(split.findings):
            log.info("  %s", line)
    if {"train", "val"} <= dataset.splits.keys() and (copies := identical_across_splits(dataset)):
        log.warning("%d images are in two splits, which inflates scores. One is %s.", len(copies), copies[0][0]["file"])


def load_dataset(
    settings: Settings, required: Collection[str], optional: Collection[str] = (), held_out: Collection[str] = ()
) -> Dataset:
    """Only the named splits are read, and what it takes to tell train from val.

    Where val is cut from train, `held_out` names the images that an earlier run cut, so that they are cut again.
    """
    settings = replace(_typed(settings), format=format_of(settings))
    wanted = [split for split in SPLITS if split in (*required, *optional)]
    if {"train", "val"} & set(required):
        dataset, folder = _read_for_validation(settings, set(wanted))
        if "train" in dataset.splits and "val" not in dataset.splits:
            _cut_validation(dataset, folder, settings, held_out)
    else:
        dataset, _ = _read(settings, wanted)
    if missing := [split for split in required if not dataset.splits.get(split)]:
        raise UserError(
            f"{settings.root} has no images for the {missing[0]} split. "
            "`lightning-det inspect` shows its splits, and the files that are in none."
        )
    dataset.splits = {name: _limited(dataset.splits[name], name, settings) for name in wanted if name in dataset.splits}
    choose_classes(dataset, settings.classes)
    _report(dataset)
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
            read_small_grey(split[index].path)
        except UserError as error:
            return str(error)
        return None

    if split.known_to_decode:
        return []
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(filter(None, pool.map(problem, range(len(split)))))
