"""The callback that keeps a run: its history, its checkpoints, and its last act when it is told to stop."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lightning_det import checkpoint, runs
from lightning_det.errors import Interrupted, UserError
from lightning_det.metrics.scoring import Evaluation
from lightning_det.reports.progress import draw_batch, write_history

# Reading a loss or agreeing between ranks stalls an accelerator, so both happen only this often.
STEPS_BETWEEN_READINGS = 10


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, content: dict[str, Any], path: Any, storage_options: Any = None) -> None:  # type: ignore[override]
        checkpoint.save_content(content, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.load_content(Path(path))


def fitness(figures: dict[str, float]) -> float:
    """What makes a checkpoint the best, as in YOLOv5."""
    return 0.1 * figures.get("val/ap50", 0) + 0.9 * figures.get("val/ap", 0)


class RunKeeper(lightning.Callback):
    """Only rank 0 writes, so the other ranks' `folder` is never used."""

    def __init__(self, folder: Path, resume_command: str, plots: bool) -> None:
        self.folder, self.resume_command, self.plots = folder, resume_command, plots
        self.history: list[dict[str, Any]] = []
        self.best_fitness: float | None = None
        self.best_evaluation: Evaluation | None = None
        self.sums: dict[str, Any] = {}
        self.losses: dict[str, float] = {}
        self.signal, self.signalled_at = 0, 0.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": self.history,
            "best_fitness": self.best_fitness,
            "sums": {key: float(value) for key, value in self.sums.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.best_fitness, self.sums = state["history"], state["best_fitness"], state["sums"]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        def note(number: int, _: Any) -> None:
            if self.signal == number == signal.SIGINT and time.monotonic() > self.signalled_at + 1:
                raise KeyboardInterrupt
            self.signal, self.signalled_at = number, time.monotonic()
            module.abandon_validation = module.clock["progress"] < 1

        # Lightning puts the earlier handlers back when it ends.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, note)
        self._restart_speed()

    def _restart_speed(self) -> None:
        self.images, self.since, self.speed = 0, time.monotonic(), 0.0

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if self.plots and trainer.is_global_zero and not module.clock["steps"]:
            draw_batch(batch[0], batch[1], module.description.class_names, self.folder / "plots/train_batch.jpg")

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        module.count_batch()
        self.sums = {name: self.sums.get(name, 0) + term for name, term in outputs["terms"].items()}
        self.images += len(batch[0]) * trainer.world_size
        epoch_ends = (
            trainer.is_last_batch or module.clock["batches"] >= trainer.num_training_batches or trainer.should_stop
        )
        if epoch_ends or module.device.type == "cpu" or module.clock["steps"] % STEPS_BETWEEN_READINGS == 0:
            self._read_losses(trainer, module)
            if not epoch_ends and self._told_to_stop(trainer):
                self._save(trainer, module, runs.LAST)
                self._stop()

    def _read_losses(self, trainer: Any, module: Any) -> None:
        sums = torch.stack([torch.as_tensor(value, device=module.device) for value in self.sums.values()])
        means = trainer.strategy.reduce(sums / module.clock["batches"]).cpu()
        if not means.isfinite().all():
            self._diverged("loss", module)
        self.losses = dict(zip(self.sums, means.tolist(), strict=True))
        self.speed = self.images / (time.monotonic() - self.since)

    def _diverged(self, what: str, module: Any) -> None:
        raise UserError(
            f"Training stopped in epoch {module.clock['epochs'] + 1}: the {what} became NaN or infinite. "
            "The checkpoints "
            "are from before that. Try a lower optimizer.lr, or trainer.precision=32."
        )

    def _save(self, trainer: Any, module: Any, name: str) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in module.detector.state_dict().values()]).all():
            self._diverged("weights", module)
        trainer.save_checkpoint(self.folder / name, weights_only=name == runs.BEST)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if module.figures and (self.best_fitness is None or fitness(module.figures) >= self.best_fitness):
            self._save(trainer, module, runs.BEST)
            self.best_fitness, self.best_evaluation = fitness(module.figures), module.metric.evaluation

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if not module.clock["batches"]:
            return
        module.count_epoch()
        row = {
            "epoch": module.clock["epochs"],
            "step": module.clock["steps"],
            "seconds": round(module.clock["seconds"], 1),
        }
        row |= {"images_per_second": round(self.speed, 2), "lr": trainer.optimizers[0].param_groups[0]["lr"]}
        row |= {"train/loss": sum(self.losses.values())} | {
            f"train/{name}": value for name, value in self.losses.items()
        }
        self.history.append(row | module.figures)
        self.sums, module.figures = {}, {}
        if self.best_fitness is None and trainer.should_stop:
            self._save(trainer, module, runs.BEST)
        self._save(trainer, module, runs.LAST)
        if trainer.is_global_zero:
            write_history(self.history, self.folder / "metrics.csv")
            for logger in trainer.loggers:
                logger.log_metrics(self.history[-1], step=row["step"])
        self._restart_speed()
        if self._told_to_stop(trainer) and not trainer.should_stop:
            self._stop()

    def _told_to_stop(self, trainer: Any) -> bool:
        return trainer.strategy.reduce_boolean_decision(bool(self.signal), all=False)

    def _stop(self) -> None:
        message = f"Stopped on request, with a checkpoint saved. Resume with:\n  {self.resume_command}"
        raise Interrupted(message, self.signal or signal.SIGTERM)
