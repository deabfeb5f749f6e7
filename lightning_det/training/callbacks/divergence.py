"""Stopping a run that has turned to NaN before it is saved."""

from typing import Any

import lightning
import torch

from lightning_det.errors import UserError
from lightning_det.training.callbacks.timing import is_reading_step, on_any_rank


class DivergenceGuard(lightning.Callback):
    """Raises a UserError once the loss is not finite, or the weights aren't when they are validated or saved."""

    def __init__(self) -> None:
        self._unread_loss: Any = 0.0

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._unread_loss += outputs.get("loss", 0.0)
        if is_reading_step(module):
            self._check_loss(trainer, module)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._check_weights(trainer, module)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if trainer.should_stop:
            self._check_weights(trainer, module)

    def on_save_checkpoint(self, trainer: Any, module: Any, content: dict[str, Any]) -> None:
        self._check_loss(trainer, module)
        self._check_weights(trainer, module)

    def _check_loss(self, trainer: Any, module: Any) -> None:
        is_finite = bool(torch.as_tensor(self._unread_loss).isfinite())
        self._unread_loss = 0.0
        self._require(is_finite, "loss", trainer)

    def _check_weights(self, trainer: Any, module: Any) -> None:
        tensors = module.detector.state_dict().values()
        self._require(bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all()), "weights", trainer)

    def _require(self, is_finite: bool, what: str, trainer: Any) -> None:
        if on_any_rank(trainer, not is_finite):
            raise UserError(
                f"Training stopped in epoch {trainer.fit_loop.epoch_progress.current.started}: the {what} became NaN "
                "or infinite. The checkpoints are from before that. Try a lower optimizer.lr, or precision=fp32."
            )
