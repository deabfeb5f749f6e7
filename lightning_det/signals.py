"""The signals that ask a command to save its work and stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

# Ctrl-C, a kill, a closed terminal, Slurm's and submitit's warnings, and Ctrl-Break. No system has them all.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_OUTPUTS = (1, 2)


def name_of(number: int) -> str:
    return signal.Signals(number).name


@contextmanager
def handling_stop_signals(handler: Callable[[int], None], numbers: Sequence[int] = STOP_SIGNALS) -> Iterator[None]:
    """Within the block the handler gets the signals, if this is the main thread. `nohup` keeps its meaning."""
    terminals = [output for output in _OUTPUTS if os.isatty(output)]

    def handle(number: int, _: FrameType | None) -> None:
        # Printing to a terminal that was closed raises, which would end the run before it has saved.
        for output in terminals:
            if not os.isatty(output):
                with open(os.devnull, "w") as nowhere:
                    os.dup2(nowhere.fileno(), output)
        handler(number)

    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if name_of(number) != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                earlier[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
