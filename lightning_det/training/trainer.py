"""The Lightning Trainer, with defaults that follow the machine."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins import Precision
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_det.building import typed_arguments
from lightning_det.configuration.instantiating import instantiate
from lightning_det.errors import UserError, require_choice, require_range
from lightning_det.machine import PRECISIONS, Machine, machine_for_accelerator
from lightning_det.settings.training import TrainSettings
from lightning_det.training.plugins import SHORT_PRECISIONS, Autocast, SafeCheckpointIO, SharedBatchNorm

PRECISION_NAMES = {name: name for name in PRECISIONS} | SHORT_PRECISIONS | {"32": "fp32", "16": "fp16"}
FORKING_STRATEGIES = ("ddp_fork", "ddp_notebook")
LOG_EVERY_N_STEPS = 10


def _objects(key: str, config: Any, kind: type = object) -> list[Any]:
    """A setting may hold one object, a list of them, or a mapping of them by name."""
    built = instantiate(config, key) or []
    if isinstance(built, dict):
        built = list(built.values())
    objects = [item for item in (built if isinstance(built, list) else [built]) if item is not None]
    for item in objects:
        if not isinstance(item, kind):
            raise UserError(f"Each of {key} must be a {kind.__name__}, given by its _target_, not '{item}'.")
    return objects


def _will_fork(arguments: dict[str, Any]) -> bool:
    """Lightning forks its ranks in a notebook."""
    strategy = str(arguments.get("strategy", "auto"))
    in_notebook = hasattr(sys, "ps1") and strategy == "auto" and arguments["devices"] != 1
    return sys.platform != "win32" and (strategy.startswith(FORKING_STRATEGIES) or in_notebook)


def _check_devices(devices: Any, machine: Machine) -> None:
    """The Trainer would do it too, but only once the images are cached and the run has a folder."""
    try:
        if devices != "auto":
            AcceleratorRegistry.get(machine.device_type).parse_devices(devices)
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise UserError(f"trainer.devices={devices} can't be used: {error}") from error


def _precision(wanted: Any, settings: TrainSettings, machine: Machine) -> str:
    if str(wanted) in ("16-true", "bf16-true", "64-true", "64"):
        raise UserError(
            f"trainer.precision={wanted} is not supported, as boxes need fp32. Use bf16-mixed, 16-mixed or 32."
        )
    require_choice("trainer.precision", wanted, PRECISION_NAMES)
    name = PRECISION_NAMES[str(wanted)]
    return machine.precision(settings.precision if name == "auto" else name, training=True)


@dataclass
class TrainerPlan:
    """The `trainer` and `callbacks` settings, checked and built, with every `auto` settled."""

    machine: Machine
    precision: str
    shows_progress: bool
    accumulation: int | None
    callbacks: list[Any]
    loggers: list[Any]
    plugins: list[Any]
    arguments: dict[str, Any]  # the Trainer's others

    @classmethod
    def of(cls, settings: TrainSettings) -> TrainerPlan:
        config: dict[str, Any] = {"accelerator": "auto", "devices": 1} | settings.trainer
        wanted_precision = config.pop("precision", "auto")
        config = typed_arguments("trainer", lightning.Trainer, config)
        machine = machine_for_accelerator(config.pop("accelerator"), _will_fork(config))
        _check_devices(config["devices"], machine)
        callbacks = _objects("callbacks", settings.callbacks, lightning.Callback)
        callbacks += _objects("trainer.callbacks", config.pop("callbacks", None), lightning.Callback)
        logger = config.pop("logger", None)
        loggers = _objects("trainer.logger", None if logger is True else logger, lightning.pytorch.loggers.Logger)
        plugins = _objects("trainer.plugins", config.pop("plugins", None))
        if config.pop("sync_batchnorm", False):
            plugins.append(SharedBatchNorm())
        if machine.tunes_convolutions and not config.get("deterministic"):
            # Tiles at the edge of a frame come in many shapes, and each would be tuned.
            config.setdefault("benchmark", not settings.data.frame_scale)
        config.setdefault("log_every_n_steps", LOG_EVERY_N_STEPS)
        require_range("trainer.log_every_n_steps", config["log_every_n_steps"], 1)
        # The module keeps the time and the accumulation, as the schedule follows the one and sets the other.
        config.pop("max_time", None)
        accumulation = config.pop("accumulate_grad_batches", None)
        require_range("trainer.accumulate_grad_batches", accumulation or 1, 1)
        config |= {key: config.get(key) or -1 for key in ("max_epochs", "max_steps")}
        config |= {"enable_checkpointing": True, "use_distributed_sampler": False}
        shows_progress = config.pop("enable_progress_bar", None) is not False
        precision = _precision(wanted_precision, settings, machine)
        arguments = instantiate(config, "trainer")
        return cls(machine, precision, shows_progress, accumulation, callbacks, loggers, plugins, arguments)

    @property
    def has_own_bar(self) -> bool:
        return any(isinstance(callback, ProgressBar) for callback in self.callbacks)

    def _all_plugins(self) -> list[Any]:
        plugins = [SafeCheckpointIO(), *self.plugins]
        if self.precision != "fp32" and not any(isinstance(plugin, Precision) for plugin in plugins):
            plugins.append(Autocast(self.precision, self.machine.device_type))
        if SLURMEnvironment.detect() and "TORCHELASTIC_RUN_ID" not in os.environ:
            # Lightning's own requeueing would resume from a checkpoint of its own naming.
            plugins.append(SLURMEnvironment(auto_requeue=False))
        return plugins

    def make_trainer(self, callbacks: Sequence[Any], loggers: Sequence[Any], folder: Path) -> lightning.Trainer:
        """With the run's own callbacks after the user's, and its own loggers before them."""
        arguments: dict[str, Any] = {"default_root_dir": folder} | self.arguments
        try:
            return lightning.Trainer(
                **arguments,
                accelerator=self.machine.device_type,
                callbacks=[*self.callbacks, *callbacks],
                plugins=self._all_plugins(),
                logger=[*loggers, *self.loggers],
                enable_progress_bar=self.has_own_bar,
            )
        except (ValueError, TypeError, RuntimeError, MisconfigurationException) as error:
            raise UserError(f"trainer: {error}") from error
