"""One bar for the whole run, and one line an epoch, which also suits a log file."""

import sys
from typing import Any

import lightning
from tqdm import tqdm

from lightning_det.training.keeper import RunKeeper


class RunProgress(lightning.Callback):
    def __init__(self, keeper: RunKeeper) -> None:
        self.keeper = keeper

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self.bar = tqdm(
            total=1.0,
            initial=module.clock["progress"],
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            disable=not trainer.is_global_zero,
            mininterval=0.2 if sys.stderr.isatty() else 60,
            maxinterval=60,
            miniters=0,
            smoothing=0,
            dynamic_ncols=True,
            leave=False,
        )
        self.reported = len(self.keeper.history)

    def _status(self) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in self.keeper.losses.items())

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self.bar.set_description_str(f"Epoch {module.clock['epochs'] + 1}", refresh=False)
        self.bar.set_postfix_str(f"{self._status()}, {self.keeper.speed:.1f} images/s", refresh=False)
        self.bar.update(module.clock["progress"] - self.bar.n)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if not trainer.sanity_checking:
            self.bar.set_description_str(f"Validating {batch_idx + 1}/{trainer.num_val_batches[0]}", refresh=False)
            self.bar.update(0)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        for row in self.keeper.history[self.reported :] if trainer.is_global_zero else []:
            scores = f" | AP50 {100 * row['val/ap50']:.1f}, AP {100 * row['val/ap']:.1f}" if "val/ap" in row else ""
            tqdm.write(f"Epoch {row['epoch']}: {self._status()} | {row['images_per_second']:.1f} images/s{scores}")
            sys.stdout.flush()
        self.reported = len(self.keeper.history)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
