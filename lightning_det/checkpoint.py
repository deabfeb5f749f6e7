"""The checkpoint format: plain values and tensors, which load with `weights_only=True` and need no other file."""

import copy
import pickle
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_det import upstream
from lightning_det.building import build_detector, check_trusted
from lightning_det.description import Description
from lightning_det.errors import UserError
from lightning_det.files import replacing
from lightning_det.models import Detector

FORMAT_VERSION = 2
RAW, AVERAGED = "detector.", "averaged."


@dataclass
class Checkpoint:
    model: dict[str, Any]  # the `model` settings, with the anchors under head.anchors
    description: Description
    state_dict: dict[str, Tensor]  # weights under RAW and, with an EMA, AVERAGED
    rest: dict[str, Any] = field(default_factory=dict)  # what resuming needs

    @property
    def weights(self) -> dict[str, Tensor]:
        """The weights to predict with."""
        prefix = AVERAGED if any(name.startswith(AVERAGED) for name in self.state_dict) else RAW
        return {name.removeprefix(prefix): value for name, value in self.state_dict.items() if name.startswith(prefix)}

    def detector(self, trust: Collection[str] = ()) -> Detector:
        check_trusted(self.model, trust)
        try:
            detector = build_detector(self.model, len(self.description.class_names))
            detector.load_state_dict(self.weights)
        except (RuntimeError, TypeError, KeyError) as error:
            raise UserError(
                f"The checkpoint's weights don't fit the model that it describes: {str(error)[:300]}"
            ) from error
        return detector.eval()

    def save(self, path: Path) -> None:
        save_content({**self.rest, **header(self.model, self.description), "state_dict": self.state_dict}, path)


def without_downloads(value: Any) -> Any:
    """A copy of the model settings that fetches no pretrained weights; the checkpoint has its own."""
    if isinstance(value, dict):
        return {key: False if key == "pretrained" else without_downloads(item) for key, item in value.items()}
    return copy.deepcopy(value)


def header(model: dict[str, Any], description: Description) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "model": without_downloads(model), "description": asdict(description)}


def _require_plain_values(path: Path) -> None:
    if classes := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        raise UserError(
            f"The state of a callback, the optimiser or the module holds {', '.join(sorted(classes))}, so its "
            "checkpoint could never be opened. Keep such state in plain values and tensors."
        )


def save_content(content: dict[str, Any], path: Path) -> None:
    try:
        with replacing(path) as partial:
            with partial.open("wb") as file:
                torch.save(content, file)
            _require_plain_values(partial)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UserError(f"Could not write {path} ({cause}). The previous checkpoint is intact.") from error


def load_content(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a checkpoint, or is cut short.")
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals(upstream.stand_ins(path, named)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, KeyError, IndexError) as error:
        raise UserError(
            f"{path} is damaged, or holds more than plain values and tensors. Nothing in it was run."
        ) from error


def load_checkpoint(path: str | Path) -> Checkpoint:
    """This project's checkpoint, or an upstream YOLOv5 `.pt`."""
    path = Path(path).expanduser()
    content = load_content(path)
    if upstream.recognises(content):
        model, description, weights = upstream.convert(path, content)
        return Checkpoint(model, description, {RAW + name: value for name, value in weights.items()})
    if not isinstance(content, dict) or not isinstance(version := content.pop("format_version", None), int):
        raise UserError(f"{path} is neither a lightning-det checkpoint nor a YOLOv5 one.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade lightning-det."
        )
    try:
        model, description = without_downloads(content.pop("model")), Description(**content.pop("description"))
        return Checkpoint(model, description, content.pop("state_dict"), content)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is an incomplete checkpoint ({error}).") from error
