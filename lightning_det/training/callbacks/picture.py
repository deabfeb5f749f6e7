"""A picture of what a run trains on."""

from pathlib import Path
from typing import Any

import lightning

from lightning_det.reports.progress import draw_batch


class FirstBatchPicture(lightning.Callback):
    """Draws the first batch with its boxes, to `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if trainer.is_global_zero and not module.clock.steps:
            images, targets = batch
            draw_batch(images, targets, module.class_names, self.path)
