"""The run folder: its files, and the record of how it was made."""

import copy
import hashlib
import json
import platform
import subprocess
import sys
from collections.abc import Mapping
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from lightning_det import __version__
from lightning_det.errors import UserError
from lightning_det.files import read_json, replacing, write_json

FORMAT_VERSION = 2
RECORD, LAST, BEST = "run.json", "checkpoints/last.ckpt", "checkpoints/best.ckpt"
LIBRARIES = ("torch", "torchvision", "lightning", "numpy", "albumentations", "timm", "hydra-core", "torchmetrics")
# Settings that leave a run's weights and figures as they are.
_INCIDENTAL = (
    *("name", "output_dir", "resume", "trust", "logger", "plots", "save_minutes"),
    *("sweep", "dry_run", "retrain", "choices"),
)
_INCIDENTAL_DATA = ("root", "url", "workers", "cache", "cache_gb")


def fresh_folder(name: str) -> Path:
    """A new folder under runs/, even for commands that start in the same second."""
    stem = Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    stem.parent.mkdir(exist_ok=True)
    for attempt in range(1, 1000):
        folder = stem if attempt == 1 else stem.with_name(f"{stem.name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise UserError(f"Too many folders are named {stem}.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def deciding_settings(config: Mapping[str, Any], *also_without: str) -> dict[str, Any]:
    """The settings that decide a run's weights and figures."""
    kept = {key: copy.deepcopy(value) for key, value in config.items() if key not in (*_INCIDENTAL, *also_without)}
    kept["data"] = {key: value for key, value in kept["data"].items() if key not in _INCIDENTAL_DATA}
    return kept


def _commit() -> str | None:
    """The commit that this package came from: a checkout's, or the one that pip installed."""
    home = Path(__file__).parents[1]
    try:
        if (home / ".git").exists():
            command = ["git", "-C", str(home), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("lightning-det").read_text("direct_url.json") or "{}")
    except OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError:
        return None
    return origin.get("vcs_info", {}).get("commit_id")


def new_record(config: Mapping[str, Any], **facts: Any) -> dict[str, Any]:
    versions = {"lightning-det": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in LIBRARIES}
    return {
        "format_version": FORMAT_VERSION,
        "finished": False,
        "seed": config["seed"],
        "command": sys.argv[1:],
        "versions": versions,
        "commit": _commit(),
        **facts,
        "config": config,
    }


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    with replacing(folder / "config.yaml") as partial:
        partial.write_text(yaml.safe_dump(record["config"], sort_keys=False, allow_unicode=True), encoding="utf-8")
    write_json(folder / RECORD, record)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = read_json(folder / RECORD)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / RECORD} is not a run's record ({error}).") from error
    if version > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade lightning-det."
        )
    return record


def is_finished(folder: Path) -> bool:
    return (folder / RECORD).exists() and read_record(folder)["finished"] and (folder / BEST).exists()
