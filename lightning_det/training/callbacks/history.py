"""metrics.csv."""

import time
from pathlib import Path
from typing import Any

import lightning
import torch

from lightning_det.reports.progress import write_history
from lightning_det.training.callbacks.timing import is_reading_step


class History(lightning.Callback):
    """Writes a row an epoch to `path`: the speed, the mean of each logged `train/` value, and the validation."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[dict[str, Any]] = []
        self.means: dict[str, float] = {}  # of the current epoch, over all ranks
        self.images_per_second = 0.0
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, int] = {}

    def state_dict(self) -> dict[str, Any]:
        sums = {key: float(value) for key, value in self._sums.items()}
        return {"rows": self.rows, "sums": sums, "counts": self._counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self._sums, self._counts = state["rows"], state["sums"], state["counts"]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._restart_speed()
        self._lr = trainer.optimizers[0].param_groups[0]["lr"]

    def _restart_speed(self) -> None:
        self._images = 0
        self._since = time.monotonic()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        for key, value in trainer.callback_metrics.items():
            if key.startswith("train/"):
                self._sums[key] = self._sums.get(key, 0) + value
                self._counts[key] = self._counts.get(key, 0) + 1
        self._images += len(batch[0]) * trainer.world_size
        self._lr = trainer.optimizers[0].param_groups[0]["lr"]
        if is_reading_step(module):
            self._read_means(trainer, module)
            self.images_per_second = self._images / (time.monotonic() - self._since)
            module.log("images_per_second", self.images_per_second, batch_size=1)

    def _read_means(self, trainer: Any, module: Any) -> None:
        means = [torch.as_tensor(self._sums[key] / self._counts[key], device=module.device) for key in self._sums]
        if means:
            self.means = dict(zip(self._sums, trainer.strategy.reduce(torch.stack(means)).tolist(), strict=True))

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        clock = module.clock
        if not clock.batches:
            return
        self._read_means(trainer, module)
        # The module counts the epoch after this hook.
        row = {"epoch": clock.epochs + 1, "step": clock.steps, "seconds": round(clock.seconds, 1)}
        row |= {"images_per_second": round(self.images_per_second, 2), "lr": float(self._lr)}
        self.rows.append(row | self.means | module.figures)
        self._sums, self._counts = {}, {}
        if trainer.is_global_zero:
            write_history(self.rows, self.path)
            means = {key.replace("train/", "train_epoch/", 1): value for key, value in self.means.items()}
            for logger in trainer.loggers:
                logger.log_metrics({**means, "epoch": module.epochs_done}, step=trainer.global_step)
        self._restart_speed()
