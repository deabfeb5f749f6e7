"""Why the installed torch can't use an NVIDIA GPU, and what mends that."""

import logging
import os
import re
import shutil
import subprocess
from functools import cache

log = logging.getLogger(__name__)
REINSTALL = "Run `pip uninstall torch torchvision`, and then the command that pytorch.org/get-started/locally gives for"


def _gpu_that_the_driver_sees() -> str | None:
    """Such as 'NVIDIA GeForce RTX 3060 Ti (driver 531.79)'."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode or not answer.stdout.strip():
        return None
    name, _, driver = answer.stdout.splitlines()[0].rpartition(", ")
    return f"{name} (driver {driver})"


def why_cuda_is_unusable() -> str | None:
    """None if it is usable."""
    import torch

    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(0)
        built_for = [
            int(number) for number in re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        ]
        if 10 * gpu.major + gpu.minor >= min(built_for, default=0):
            return None
        return f"The {gpu.name} is too old for this build of PyTorch. {REINSTALL} an older CUDA."
    seen = _gpu_that_the_driver_sees()
    if seen is None:
        return "PyTorch finds none, and neither does NVIDIA's driver. Use the CPU."
    if torch.version.cuda is None:
        return f"This machine has an {seen}, but this build of PyTorch has no CUDA. {REINSTALL} CUDA."
    return (
        f"This machine has an {seen}, but this PyTorch needs a driver for CUDA {torch.version.cuda}. "
        f"Update the driver, or keep it: {REINSTALL} a CUDA no newer than `nvidia-smi` shows."
    )


@cache
def warn_of_unusable_gpu() -> None:
    import torch

    if torch.cuda.is_available() or _gpu_that_the_driver_sees():
        log.warning("WARNING: running on the CPU, which is many times slower. %s", why_cuda_is_unusable())
