"""Where a run stands, and the learning rate, momentum and accumulation that go with it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from lightning_det.errors import UserError, require_range

# A run too short for its warm-up epochs ends them at this share of its length, though never before `warmup_steps`.
LONGEST_WARMUP = 0.3


def seconds_of(max_time: Any) -> float | None:
    """Lightning's forms, DD:HH:MM:SS or a mapping such as {hours: 2}, and also HH:MM:SS."""
    if max_time is None:
        return None
    if isinstance(max_time, str) and re.fullmatch(r"\d+(:\d+){2,3}", max_time):
        max_time = dict(
            zip(("seconds", "minutes", "hours", "days"), map(int, reversed(max_time.split(":"))), strict=False)
        )
    try:
        seconds = timedelta(**max_time).total_seconds()
    except TypeError:
        seconds = 0
    if seconds <= 0:
        raise UserError(f"trainer.max_time must be DD:HH:MM:SS, as in 00:00:10:00 for ten minutes, not '{max_time}'.")
    return seconds


@dataclass(frozen=True)
class Length:
    """The limits of a run; it ends at the first that it meets."""

    epochs: float = math.inf
    updates: float = math.inf
    seconds: float = math.inf

    @classmethod
    def of_trainer(cls, trainer: Mapping[str, Any]) -> "Length":
        counts = {key: trainer.get(key) for key in ("max_epochs", "max_steps")}
        for key, value in counts.items():
            if value not in (None, -1):
                require_range(f"trainer.{key}", value, 1, whole=True)
        limits = [
            math.inf if value in (None, -1) else value
            for value in (*counts.values(), seconds_of(trainer.get("max_time")))
        ]
        if min(limits) == math.inf:
            raise UserError(
                "The schedule needs an end: give trainer.max_epochs, trainer.max_steps or trainer.max_time."
            )
        return cls(*limits)

    def progress(self, epochs: float, updates: int, seconds: float) -> float:
        return min(1.0, max(epochs / self.epochs, updates / self.updates, seconds / self.seconds))


@dataclass(frozen=True)
class Schedule:
    """The `schedule` settings; conf/recipe/paper.yaml explains them."""

    warmup_epochs: float = 0.0
    warmup_steps: int = 0
    warmup_bias_lr: float | None = None
    warmup_momentum: float | None = None
    hold: float = 0.0
    final_lr_fraction: float = 0.0
    per_epoch: bool = False
    nominal_batch: int | None = None
    ema_decay: float | None = None
    ema_ramp: float = 2000

    def __post_init__(self) -> None:
        require_range("schedule.hold", self.hold, 0, 0.99)
        require_range("schedule.ema_decay", self.ema_decay or 0, 0, 1)
        for name in ("warmup_epochs", "warmup_steps", "final_lr_fraction", "ema_ramp"):
            require_range(f"schedule.{name}", getattr(self, name), 0)

    def warmth(self, step: int, steps_an_epoch: float, progress: float) -> float:
        """From 0 at the first batch to 1 at the end of the warm-up."""
        by_epochs = (
            max(step / (self.warmup_epochs * steps_an_epoch), progress / LONGEST_WARMUP) if self.warmup_epochs else 1
        )
        return min(1.0, by_epochs, step / self.warmup_steps if self.warmup_steps else 1)

    def lr_factor(self, progress: float) -> float:
        return 1 - (1 - self.final_lr_fraction) * max(0.0, progress - self.hold) / (1 - self.hold)

    def accumulation(self, batch: int) -> int:
        return max(1, round((self.nominal_batch or batch) / batch))

    def ema_weight(self, updates: int) -> float:
        """The new weights' share in the average."""
        ramp = 1 - math.exp(-updates / self.ema_ramp) if self.ema_ramp else 1
        return 1 - (self.ema_decay or 0) * ramp
