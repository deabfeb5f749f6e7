"""Defaults that follow the machine."""

import ctypes
import os
import platform
import re
from functools import cache
from pathlib import Path

from lightning_det.errors import UserError, require_choice

PRECISIONS = ("auto", "fp32", "bf16", "fp16")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_device(name: str) -> str:
    import torch

    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    require_choice("device", kind, ("auto", "cpu", "cuda", "mps"))
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if not (index or "0").isdigit() or int(index or 0) >= present:
        raise UserError(f"Device '{name}' is not there: this machine has {present} {kind} devices. Use device=cpu.")
    return name


def choose_precision(name: str, device: str, training: bool = False) -> str:
    """`auto` takes a 16-bit type only where the hardware computes in it natively; emulation is slower than fp32."""
    import torch

    require_choice("precision", name, PRECISIONS)
    if name != "auto":
        return name
    if device.startswith("cuda"):
        # fp16 has the finer mantissa, which inference wants; training wants bf16's range.
        return "bf16" if training and torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps them, and each step faults every activation in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
        # A thread's own arena gives its blocks back whatever the settings above.
        libc.mallopt(arena_max, 1)


def available_memory() -> int:
    """In bytes. A container or a scheduler's job may be allowed less than the machine has free."""
    import psutil

    limits = [psutil.virtual_memory().available]
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path(membership.read_text().strip().rpartition(":/")[2])
        for file in (Path("/sys/fs/cgroup", folder, "memory.max") for folder in (group, *group.parents)):
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def device_name(device: str) -> str:
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    if device != "cpu":
        return device
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()} CPU, {torch.get_num_threads()} threads"
