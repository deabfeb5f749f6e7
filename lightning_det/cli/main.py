"""The `lightning-det` command. A command's module is imported only when it runs."""

import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from lightning_det import __version__
from lightning_det.cli.help import COMMANDS, command_help, overview
from lightning_det.errors import UserError, suggestion
from lightning_det.host import keep_freed_memory

OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "insufficient memory", "is killed by signal: killed")
MEMORY_ADVICE = "Out of memory. Lower data.batch_size or data.image_size, or set data.cache=false."
# Lightning's hints about choices that are made on purpose here.
NEEDLESS_WARNINGS = (
    ".*does not have many workers",
    ".*number of training batches",
    ".*in eval mode at the start of training",
    ".*dataloader is not resumable",
    ".*recommended to use `self.log",
    ".*LeafSpec",
    "torch.distributed.nn.functional.all_gather is deprecated",
    "When using `Trainer.accumulate_grad_batches != 1",
    "Grad strides do not match bucket view strides",
)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr if record.levelno >= logging.WARNING else sys.stdout, flush=True)


def _set_up_process() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    first_rank = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
    own = logging.getLogger("lightning_det")
    own.handlers, own.propagate = [_Printer()], False
    own.setLevel(logging.INFO if first_rank else logging.ERROR)
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.distributed"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for pattern in NEEDLESS_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    # A user's own block is found in the current folder, as it is under `python train.py`.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def guarded(action: Callable[[], None]) -> int:
    """Run the action, and turn what is not a bug into one message and an exit code."""
    _set_up_process()
    try:
        action()
    except (UserError, OSError) as error:
        code = getattr(error, "exit_code", 1)
        print(f"Error: {error}" if code == 1 else error, file=sys.stderr)
        return code
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error).lower() for sign in OUT_OF_MEMORY):
            raise
        print(f"Error: {MEMORY_ADVICE}", file=sys.stderr)
        return 1
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else overview())
        return 0
    if command not in COMMANDS:
        print(
            f"Error: '{command}' is not a command.{suggestion(command, COMMANDS)} See lightning-det --help.",
            file=sys.stderr,
        )
        return 2
    if "-h" in rest or "--help" in rest:
        print(command_help(command))
        return 0
    return guarded(lambda: importlib.import_module(f"lightning_det.cli.{command}").run(rest))
