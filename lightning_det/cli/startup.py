"""A faster start and exit for the commands that load PyTorch."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def _unfreeze_for_triton() -> None:
    # Triton prints a page about leaks if its objects outlive the interpreter.
    if "triton" in sys.modules:
        gc.unfreeze()


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Keep the garbage collector away from what the block imports.

    Those objects live to the end, and scanning them as they arrive and again at exit takes a third of the time.
    """
    # With torch loaded already, this is someone else's program, whose garbage must stay collectable.
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_unfreeze_for_triton)
