"""The learning rate, momentum, accumulation and weight average that go with a run's progress."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lightning_det.importing import built_in_or_located
from lightning_det.settings.training import ScheduleSettings
from lightning_det.training.clock import Clock, Length

log = logging.getLogger(__name__)
# A run too short for its warm-up epochs ends them at this share of its length, though never before `warmup_steps`.
LONGEST_WARMUP = 0.3
# A decay takes the share of it that has passed, and gives the share of the way down that is still to go.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def _is_set_elsewhere(group: dict[str, Any]) -> bool:
    """Torch's schedulers leave `initial_lr` in a group. Any other hand shows in a rate that is not the last one set."""
    return "initial_lr" in group or group.get("scheduled_lr", group["lr"]) != group["lr"]


@dataclass
class Schedule:
    """Takes the `schedule` settings, the run's length and each rank's batch size, and steers an optimiser.

    `fixed_accumulation` is a number of batches for each update, in place of what `nominal_batch` implies.
    """

    settings: ScheduleSettings
    length: Length
    batch_size: int
    fixed_accumulation: int | None = None

    def __post_init__(self) -> None:
        self.lr_factor(0)

    def warmup_progress(self, step: int, steps_an_epoch: float, progress: float) -> float:
        """From 0 at the first batch to 1 at the end of the warm-up."""
        shares = [1.0]
        if self.settings.warmup_epochs:
            shares.append(max(step / (self.settings.warmup_epochs * steps_an_epoch), progress / LONGEST_WARMUP))
        if self.settings.warmup_steps:
            shares.append(step / self.settings.warmup_steps)
        return min(shares)

    def decay_progress(self, clock: Clock, progress: float) -> float:
        ends_by_epochs = self.length.updates == self.length.seconds == math.inf
        return clock.progress_before_epoch(self.length) if self.settings.per_epoch and ends_by_epochs else progress

    def lr_factor(self, progress: float) -> float:
        decay = built_in_or_located("schedule.decay", self.settings.decay, DECAYS)
        hold, final = self.settings.hold, self.settings.final_lr_fraction
        return final + (1 - final) * float(decay(max(0.0, progress - hold) / (1 - hold)))

    def steer(self, optimizer: torch.optim.Optimizer, warmup: float, decay_progress: float) -> None:
        """Sets each group's rate and momentum for the next batch, unless something else has taken the group over."""
        factor = self.lr_factor(decay_progress)
        for group in optimizer.param_groups:
            if _is_set_elsewhere(group):
                self._give_up(group)
                continue
            peak = group.setdefault("peak_lr", group["lr"])
            start = 0.0
            if isinstance(optimizer, torch.optim.SGD) and group.get("role") == "bias" and peak:
                start = (self.settings.warmup_bias_lr or 0) * peak / optimizer.defaults["lr"]
            group["lr"] = group["scheduled_lr"] = start + warmup * (peak * factor - start)
            if (first := self.settings.warmup_momentum) and "momentum" in group:
                group["momentum"] = first + warmup * (optimizer.defaults["momentum"] - first)

    def _give_up(self, group: dict[str, Any]) -> None:
        if group.get("scheduled_lr") is not None and group.get("name") == "kernel":
            log.info("The learning rate is set from outside, so `schedule` leaves it alone from here on.")
        group["scheduled_lr"] = None

    def accumulation(self, ranks: int, warmup: float = 1.0) -> int:
        """Batches for each update. It rises from 1 during the warm-up."""
        batch = self.batch_size * ranks
        full = self.fixed_accumulation or max(1, round((self.settings.nominal_batch or batch) / batch))
        return round(1 + warmup * (full - 1))

    def weight_decay_factor(self, ranks: int) -> float:
        """Gradients are sums over images, so the decay must grow with the images of an update."""
        if not self.settings.nominal_batch:
            return 1.0
        return self.batch_size * ranks * self.accumulation(ranks) / self.settings.nominal_batch

    def ema_weight(self, updates: int) -> float:
        """The new weights' share in the average."""
        ramp = 1 - math.exp(-updates / self.settings.ema_ramp) if self.settings.ema_ramp else 1
        return 1 - (self.settings.ema_decay or 0) * ramp
