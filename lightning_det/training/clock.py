"""How long a run is, and how far it has come."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from lightning_det.errors import UserError, require_range


def seconds_of(max_time: Any) -> float:
    """Lightning's forms, DD:HH:MM:SS or a mapping such as {hours: 2}, and also HH:MM:SS."""
    parts = max_time
    if isinstance(max_time, str) and re.fullmatch(r"\d+(:\d+){2,3}", max_time):
        numbers = [int(number) for number in reversed(max_time.split(":"))]
        parts = dict(zip(("seconds", "minutes", "hours", "days"), numbers, strict=False))
    try:
        seconds = timedelta(**parts).total_seconds()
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
    def of_trainer(cls, trainer: Mapping[str, Any]) -> Length:
        """From the `trainer` settings."""
        limits = {}
        for name, key in {"epochs": "max_epochs", "updates": "max_steps"}.items():
            if trainer.get(key) not in (None, -1):
                require_range(f"trainer.{key}", trainer[key], 1, whole=True)
                limits[name] = trainer[key]
        if trainer.get("max_time") is not None:
            limits["seconds"] = seconds_of(trainer["max_time"])
        if not limits:
            raise UserError(
                "The schedule needs an end: give trainer.max_epochs, trainer.max_steps or trainer.max_time."
            )
        return cls(**limits)

    def progress(self, epochs: float, updates: int, seconds: float) -> float:
        """From 0 at the start to 1 at the end."""
        return min(1.0, max(epochs / self.epochs, updates / self.updates, seconds / self.seconds))


@dataclass
class Clock:
    """What a run has done. It holds no share of the run's length, which a resumed run may change."""

    epochs: int = 0  # finished
    batches: int = 0  # of the current epoch
    steps: int = 0  # batches of all epochs
    seconds: float = 0.0  # since the first batch, validation included
    updates_before_epoch: int = 0
    seconds_before_epoch: float = 0.0

    def count_batch(self) -> None:
        self.batches += 1
        self.steps += 1

    def count_epoch(self, updates: int) -> None:
        self.epochs += 1
        self.batches = 0
        self.updates_before_epoch = updates
        self.seconds_before_epoch = self.seconds

    def progress_before_epoch(self, length: Length) -> float:
        return length.progress(self.epochs, self.updates_before_epoch, self.seconds_before_epoch)

    def epochs_left(self, length: Length) -> float:
        """At the pace so far, the current one included."""
        progress = self.progress_before_epoch(length)
        return round(self.epochs * (1 - progress) / progress, 6) if progress else length.epochs
