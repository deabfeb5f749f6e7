"""What the operating system gives this process: cores, memory and its allocator."""

import ctypes
import mmap
import os
import platform
import re
from functools import cache
from pathlib import Path

CGROUP_MEMBERSHIP, CGROUP_ROOT, CPU_INFO = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"), Path("/proc/cpuinfo")
HUGE_PAGE_HEAP_BYTES = 2**31
MADV_HUGEPAGE = 14  # Linux's number


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor_name() -> str:
    model = re.search(r"model name\s*: (.*)", CPU_INFO.read_text()) if CPU_INFO.exists() else None
    return f"{model[1] if model else platform.machine()} CPU"


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps them, and each step faults every activation in again.

    This lasts for the whole process, which then stays at its peak size. The commands call it; the library never does.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
        # A thread's own arena gives its blocks back whatever the settings above.
        libc.mallopt(arena_max, 1)
        _put_heap_on_huge_pages(libc)


def _put_heap_on_huge_pages(libc: ctypes.CDLL) -> None:
    """Activations span so many ordinary pages that translating their addresses slows every layer.

    glibc's own switch for this is read only as a process starts. So a block is taken from the heap, marked, and given
    back for later use. It is never touched here, and so takes no memory.
    """
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(HUGE_PAGE_HEAP_BYTES)):
        first_page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(first_page, ctypes.c_size_t(HUGE_PAGE_HEAP_BYTES), MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))


def available_memory() -> int:
    """In bytes. A container or a scheduler's job may be allowed less than the machine has free."""
    import psutil

    limits = [psutil.virtual_memory().available]
    if CGROUP_MEMBERSHIP.exists():
        group = Path(CGROUP_MEMBERSHIP.read_text().strip().rpartition(":/")[2])
        for folder in (group, *group.parents):
            file = CGROUP_ROOT / folder / "memory.max"
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)
