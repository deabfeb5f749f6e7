"""The race's clock, which starts with the process and not with the first batch."""

from pathlib import Path
from typing import Any

import lightning

from benchmarks.measuring import SPARE_SECONDS, process_age
from lightning_det.training.clock import Length


class Deadline(lightning.Callback):
    """Fits the schedule into what start-up has left of `seconds`, and notes when the last update ended."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.ended = seconds, 0.0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        module.schedule.length = Length(seconds=max(1, self.seconds - process_age() - SPARE_SECONDS))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.ended = process_age()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        Path(trainer.default_root_dir, "seconds.txt").write_text(f"{self.ended:.1f}")
