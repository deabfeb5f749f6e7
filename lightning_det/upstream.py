"""Upstream YOLOv5 (v6 and v7) `.pt` files, read without its code: their classes become empty stand-ins."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from lightning_det.description import Description
from lightning_det.errors import UserError

_INERT = re.compile(
    r"(models\.(common|yolo)|torch\.nn\.modules\.\w+)\.[A-Z]\w*|pathlib\.(_local\.)?\w*Path|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
)
_C3_NAMES = {"cv1": "enter", "cv2": "bypass", "cv3": "merge"}


class _StandIn:
    """Takes any arguments and keeps its pickled state as data."""

    state: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def stand_ins(path: Path, names: list[str]) -> list[Any]:
    if any(name.startswith("ultralytics.") for name in names):
        raise UserError(f"{path} is from the ultralytics package. Only the original YOLOv5's files can be imported.")
    if foreign := sorted(name for name in names if not _INERT.fullmatch(name)):
        raise UserError(f"{path} was refused: its pickle calls for {', '.join(foreign)}. Nothing in it was run.")
    return [(type(name.rpartition(".")[2], (_StandIn,), {}), name) for name in names]


def recognises(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("ema") or content.get("model"), _StandIn)


def _tensors(module: _StandIn, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in (module.state["_parameters"] | module.state["_buffers"]).items():
        if value is not None:
            yield prefix + name, value.detach().float() if value.is_floating_point() else value
    for name, child in module.state["_modules"].items():
        yield from _tensors(child, f"{prefix}{name}.")


def _layer_plan(levels: int) -> list[tuple[str, str]]:
    """Upstream's layers in order: each one's class, and its place here."""
    plan = [("Conv", "backbone.stem")]
    for stage in range(4):
        plan += [("Conv", f"backbone.stages.{stage}.0"), ("C3", f"backbone.stages.{stage}.1")]
    plan.append(("SPPF", "context"))
    for i in reversed(range(levels - 1)):
        plan += [("Conv", f"neck.reduce.{i}"), ("Upsample", ""), ("Concat", ""), ("C3", f"neck.top_down.{i}.block")]
    for i in range(levels - 1):
        plan += [("Conv", f"neck.downsample.{i}"), ("Concat", ""), ("C3", f"neck.bottom_up.{i}.block")]
    return [*plan, ("Detect", "head")]


def _rename(kind: str, name: str) -> str:
    name = re.sub(r"\bbn\.", "norm.", name)
    if kind == "Detect":
        return re.sub(r"^m\.(\d+)", r"outputs.\1.conv", name)
    if kind == "SPPF":
        return name.replace("cv1", "enter").replace("cv2", "merge")
    if name.startswith("m."):
        return "units" + name[1:].replace("cv1", "first").replace("cv2", "second")
    return re.sub(r"^cv\d", lambda match: _C3_NAMES[match[0]], name)


def _part(name: str, **settings: Any) -> dict[str, Any]:
    return {"_target_": f"lightning_det.models.{name}", "_partial_": True, **settings}


def convert(path: Path, content: dict[str, Any]) -> tuple[dict[str, Any], Description, dict[str, Tensor]]:
    """Model settings, description and weights."""
    unsupported = UserError(f"{path} is not a YOLOv5 v6 or v7 detector with the standard layers (P2 or P3 to P5).")
    try:
        network = (content.get("ema") or content["model"]).state
        layers = list(network["_modules"]["model"].state["_modules"].values())
        anchors = layers[-1].state["_buffers"]["anchors"].float()
        plan, layout, names = _layer_plan(len(anchors)), network["yaml"], network["names"]
        scale = {"width": layout["width_multiple"], "depth": layout["depth_multiple"]}
        activation = layers[0].state["_modules"]["act"]
    except (KeyError, AttributeError, TypeError) as error:
        raise unsupported from error
    if [type(layer).__name__ for layer in [activation, *layers]] != ["SiLU", *(kind for kind, _ in plan)]:
        raise unsupported
    levels = list(range(6 - len(anchors), 6))
    weights = {
        f"{place}.{_rename(kind, name)}": value
        for (kind, place), layer in zip(plan, layers, strict=True)
        for name, value in _tensors(layer)
        if not name.startswith("anchor")
    }
    model = {
        "levels": levels,
        "backbone": _part("CSPDarknet", block=_part("C3"), repeats=[3, 6, 9, 3], stem_kernel=6, **scale),
        "context": _part("SPPF"),
        "neck": _part(
            "PyramidNeck", fusion=_part("Concatenate"), block=_part("C3", shortcut=False), rejoin_reduced=True, **scale
        ),
        "head": _part(
            "AnchorHead", anchors=[(sizes * 2**level).tolist() for sizes, level in zip(anchors, levels, strict=True)]
        ),
    }
    options = content.get("opt")
    image_size = options.get("imgsz", 640) if isinstance(options, dict) else 640
    return (
        model,
        Description([str(names[label]) for label in range(len(names))], -(-image_size // 32) * 32, 32),
        weights,
    )
