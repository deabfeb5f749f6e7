"""Cheap validations, for a run that validates in full only at its end."""

from typing import Any

import lightning
import numpy as np

from lightning_det.metrics.scoring import evaluate


class SpotChecks(lightning.Callback):
    """Scores `images` of the val images `count` times, evenly over the run, and logs `val_subset/ap50` and `/ap`.

    They choose no checkpoint, and leave the training as it would be without them.
    """

    def __init__(self, count: int, images: int) -> None:
        self.count = count
        self.images = images

    def _checks_due(self, module: Any) -> int:
        return min(self.count, int(module.progress * (self.count + 1)))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._done = self._checks_due(module)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._checks_due(module) == self._done or module.progress >= 1 or not trainer.is_global_zero:
            return
        self._done = self._checks_due(module)
        metric = module.metric
        split = metric.split.subset(np.unique(np.linspace(0, len(metric.split) - 1, self.images).astype(int)))
        detections = module.predictor()([image.path for image in split])
        figures = evaluate(metric.dataset, split, detections, metric.cap).figures["coco"]
        values = {f"val_subset/{key}": figures[key] for key in ("ap50", "ap") if figures[key] is not None}
        # `self.log` would keep only the values that fall on a logging step.
        for logger in trainer.loggers:
            logger.log_metrics({**values, "epoch": module.epochs_done}, step=trainer.global_step)
