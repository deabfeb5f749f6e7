"""Saving and stopping on a signal."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import Checkpoint

from lightning_det.errors import Interrupted
from lightning_det.signals import handling_stop_signals
from lightning_det.training import slurm
from lightning_det.training.callbacks.timing import is_reading_step

# A launcher passes a Ctrl-C on to ranks that got it from the terminal too, so only a later one is a second request.
SECONDS_BETWEEN_REQUESTS = 1


class GracefulStop(Checkpoint):
    """On a stop signal it finishes the batch, saves to `path`, and raises Interrupted, which shows `resume_command`.

    A second Ctrl-C quits at once. On Slurm's warning the job is requeued as well.
    """

    def __init__(self, path: Path, resume_command: str) -> None:
        self.path = path
        self.resume_command = resume_command
        self._signal = 0
        self._signalled_at = 0.0
        self._handlers = ExitStack()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # Stock callbacks raise if the figure that they monitor is missing.
        is_monitored = any(getattr(callback, "monitor", None) for callback in trainer.callbacks)

        def note(number: int) -> None:
            is_repeated = self._signal == number and time.monotonic() > self._signalled_at + SECONDS_BETWEEN_REQUESTS
            if number == signal.SIGINT and is_repeated:
                raise KeyboardInterrupt
            self._signal = self._signal or number
            self._signalled_at = time.monotonic()
            module.abandon_validation = module.progress < 1 and not is_monitored

        self._handlers.enter_context(handling_stop_signals(note))

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if is_reading_step(module) and not module.is_at_epoch_end:
            self._stop_if_told(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if not trainer.should_stop:
            self._stop_if_told(trainer)

    def _stop_if_told(self, trainer: Any) -> None:
        number = self._signal
        if trainer.world_size > 1:
            number = int(trainer.lightning_module.all_gather(number).max())
        if not number:
            return
        trainer.save_checkpoint(self.path, weights_only=False)
        message = "Stopped on request, with a checkpoint saved."
        if slurm.asks_to_requeue(number) and trainer.is_global_zero:
            message += f" {slurm.requeue()}"
        # A rank that ended first would have Slurm kill the one that requeues.
        trainer.strategy.barrier()
        raise Interrupted(f"{message} Resume with:\n  {self.resume_command}", number)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._handlers.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._handlers.close()
