"""The Lightning Trainer, with defaults that follow the hardware."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_det.building import build, check_arguments
from lightning_det.errors import UserError
from lightning_det.machine import PRECISIONS, machine_of
from lightning_det.training.keeper import RunKeeper, SafeCheckpointIO
from lightning_det.training.progress_bar import RunProgress

LIGHTNING_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


def _as_list(value: Any) -> list[Any]:
    return (
        list(value.values())
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else [value]
        if value
        else []
    )


def trainer_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    """The `trainer` settings, checked, with `auto` settled."""
    arguments = build(config["trainer"])
    check_arguments("trainer", lightning.Trainer, arguments)
    if arguments["accelerator"] == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    device = (
        "cuda"
        if arguments["accelerator"] == "gpu" and not torch.backends.mps.is_available()
        else arguments["accelerator"]
    )
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("trainer.accelerator asks for a GPU, but PyTorch finds none. Use trainer.accelerator=cpu.")
    precision = arguments["precision"]
    if precision in PRECISIONS:
        wanted = config["precision"] if precision == "auto" else precision
        precision = LIGHTNING_PRECISIONS[machine_of(device).precision(wanted, training=True)]
    if precision in ("16-true", "bf16-true", "64-true", "64", 64):
        raise UserError(
            f"trainer.precision={precision} is not supported, as boxes need fp32. Use bf16-mixed, 16-mixed or 32."
        )
    if device == "cuda" and not arguments.get("deterministic"):
        arguments.setdefault("benchmark", bool(not config["data"]["frame_scale"]))
    # The module keeps the clock, since the learning rate follows it, and the keeper writes the checkpoints.
    own = {
        "max_time": None,
        "accumulate_grad_batches": 1,
        "enable_checkpointing": False,
        "use_distributed_sampler": False,
    }
    limits = {key: arguments.get(key) or -1 for key in ("max_epochs", "max_steps")}
    return arguments | own | limits | {"precision": precision}


def make_trainer(arguments: Mapping[str, Any], keeper: RunKeeper, logger: Any, folder: Path) -> lightning.Trainer:
    arguments = dict(arguments)
    bar = [RunProgress(keeper)] if arguments.pop("enable_progress_bar", True) else []
    callbacks = [*_as_list(arguments.pop("callbacks", None)), keeper, *bar]
    plugins = [SafeCheckpointIO(), *_as_list(arguments.pop("plugins", None))]
    if SLURMEnvironment.detect() and "TORCHELASTIC_RUN_ID" not in os.environ:
        # Lightning's own requeueing would resume from a checkpoint of its own naming.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    loggers = _as_list(logger) + _as_list(arguments.pop("logger", None))
    arguments.setdefault("default_root_dir", folder)
    try:
        return lightning.Trainer(
            **arguments, callbacks=callbacks, plugins=plugins, logger=loggers or False, enable_progress_bar=False
        )
    except (ValueError, TypeError, RuntimeError, MisconfigurationException) as error:
        raise UserError(f"trainer: {error}") from error
