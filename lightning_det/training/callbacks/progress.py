"""One bar for the whole run, and one line an epoch, which also suits a log file."""

import sys
from typing import Any

from lightning.pytorch.callbacks import Checkpoint
from tqdm import tqdm

from lightning_det.training.callbacks.history import History


class RunProgress(Checkpoint):
    """Shows what a History has read. It counts as a Checkpoint so that it can announce an epoch after it is saved."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.bar: Any = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.bar = tqdm(
            total=1.0,
            initial=module.progress,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            disable=not trainer.is_global_zero,
            mininterval=0.2 if sys.stderr.isatty() else 60,
            maxinterval=60,
            miniters=0,
            smoothing=0,
            dynamic_ncols=True,
            leave=False,
        )
        self._announced = len(self.history.rows)

    def _losses(self) -> str:
        terms = {key.removeprefix("train/"): mean for key, mean in self.history.means.items() if key != "train/loss"}
        return ", ".join(f"{name} {mean:.3f}" for name, mean in terms.items())

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self.bar.set_description_str(f"Epoch {module.clock.epochs + 1}", refresh=False)
        self.bar.set_postfix_str(f"{self._losses()}, {self.history.images_per_second:.1f} images/s", refresh=False)
        self.bar.update(module.progress - self.bar.n)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if self.bar is not None:
            self.bar.set_description_str(f"Validating {batch_idx + 1}/{trainer.num_val_batches[0]}", refresh=False)
            self.bar.update(0)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if trainer.is_global_zero and len(self.history.rows) > self._announced:
            row = self.history.rows[-1]
            scores = f" | AP50 {100 * row['val/ap50']:.1f}, AP {100 * row['val/ap']:.1f}" if "val/ap" in row else ""
            tqdm.write(f"Epoch {row['epoch']}: {self._losses()} | {row['images_per_second']:.1f} images/s{scores}")
            sys.stdout.flush()
        self._announced = len(self.history.rows)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
