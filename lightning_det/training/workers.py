"""The loader's worker processes."""

import ctypes
import multiprocessing
import multiprocessing.util
import os
import signal
from functools import cache, partial
from typing import Any

import cv2

from lightning_det.machine import Machine
from lightning_det.signals import STOP_SIGNALS


@cache
def _exit_flag(process_id: int) -> Any:
    """Shared with the workers, and set when this process exits, just before it sends them SIGTERM and waits."""
    flag = multiprocessing.RawValue(ctypes.c_bool, False)
    multiprocessing.util.Finalize(None, setattr, (flag, "value", True), exitpriority=0)
    return flag


def _start_worker(trainer_is_exiting: Any, _: int) -> None:
    cv2.setNumThreads(0)

    # Terminals and schedulers signal every process. The trainer must save first, and for that it needs its batch.
    def end_after_trainer(*_: Any) -> None:
        if trainer_is_exiting.value:
            os._exit(0)

    for number in STOP_SIGNALS:
        signal.signal(number, end_after_trainer)


def worker_options(workers: int, machine: Machine) -> dict[str, Any]:
    """A DataLoader's arguments for this many workers."""
    if not workers:
        return {}
    return {
        "num_workers": workers,
        "persistent_workers": True,
        "worker_init_fn": partial(_start_worker, _exit_flag(os.getpid())),
        "multiprocessing_context": machine.start_method,
    }
