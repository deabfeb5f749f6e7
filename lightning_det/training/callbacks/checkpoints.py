"""best.ckpt and last.ckpt."""

import time
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import Checkpoint

from lightning_det import runs
from lightning_det.machine import machine_of
from lightning_det.metrics.scoring import Evaluation
from lightning_det.training.callbacks.timing import on_any_rank


def fitness(figures: dict[str, float]) -> float:
    """What makes a checkpoint the best, as in YOLOv5."""
    return 0.1 * figures.get("val/ap50", 0) + 0.9 * figures.get("val/ap", 0)


class RunCheckpoints(Checkpoint):
    """Keeps a run folder's best weights, and its last checkpoint after each epoch and every `minutes` within one.

    Lightning calls a Checkpoint after the other callbacks and the module, so the file holds what they have counted.
    """

    def __init__(self, folder: Path, minutes: float | None = None) -> None:
        self.folder = folder
        self.minutes = minutes
        self.best_fitness: float | None = None
        self.best_evaluation: Evaluation | None = None  # if this process made it

    def state_dict(self) -> dict[str, Any]:
        return {"best_fitness": self.best_fitness}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_fitness = state["best_fitness"]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._saved_at = time.monotonic()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        self._updates_before_batch = trainer.global_step

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Just after an update no gradients are waiting, so a run that resumes from here loses nothing.
        has_updated = trainer.global_step > self._updates_before_batch
        may_ask = trainer.global_step % machine_of(module.device).steps_between_readings == 0
        if self.minutes is None or not has_updated or not may_ask or module.is_at_epoch_end:
            return
        if on_any_rank(trainer, time.monotonic() >= self._saved_at + 60 * self.minutes):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if module.figures and (self.best_fitness is None or fitness(module.figures) >= self.best_fitness):
            trainer.save_checkpoint(self.folder / runs.BEST, weights_only=True)
            self.best_fitness = fitness(module.figures)
            self.best_evaluation = module.metric.evaluation

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self.best_fitness is None and trainer.should_stop:
            trainer.save_checkpoint(self.folder / runs.BEST, weights_only=True)
        self._save_last(trainer)

    def _save_last(self, trainer: Any) -> None:
        trainer.save_checkpoint(self.folder / runs.LAST, weights_only=False)
        self._saved_at = time.monotonic()
