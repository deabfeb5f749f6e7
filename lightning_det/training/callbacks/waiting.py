"""Telling the user that training waits for its data."""

import logging
import time
from typing import Any

import lightning

log = logging.getLogger(__name__)
# The first batches wait for the workers to start.
BATCHES_PASSED_OVER = 10
SECONDS_WATCHED = 30
NOTABLE_SHARE = 0.3


class WaitingNotice(lightning.Callback):
    """Says once, with the remedy, if much of the time passes between one batch's end and the next one's start."""

    def __init__(self) -> None:
        self._batches = 0
        self._waiting = self._working = 0.0
        self._has_judged = False
        self._since = time.monotonic()

    def _lap(self) -> float:
        earlier, self._since = self._since, time.monotonic()
        return self._since - earlier if self._batches > BATCHES_PASSED_OVER else 0.0

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._lap()

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._lap()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        self._batches += 1
        self._waiting += self._lap()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._working += self._lap()
        watched = self._waiting + self._working
        if watched > SECONDS_WATCHED and not self._has_judged:
            self._has_judged = True
            if (share := self._waiting / watched) > NOTABLE_SHARE:
                remedy = trainer.datamodule.remedy_for_waiting()
                log.warning("Training waits for data %.0f%% of the time. %s", 100 * share, remedy)
