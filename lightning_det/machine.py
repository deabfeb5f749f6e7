"""What the hardware and the operating system imply. Other modules read these choices and never ask for a device's type.

Torch is imported on use, because the ONNX and OpenVINO runtimes work without it.
"""

import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lightning_det.errors import UserError, require_choice
from lightning_det.gpu_diagnosis import warn_of_unusable_gpu, why_cuda_is_unusable
from lightning_det.host import processor_name

if TYPE_CHECKING:
    import torch

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
# For the commands that never load torch, and so have no Machine.
IS_WINDOWS = sys.platform == "win32"


@dataclass(frozen=True)
class Machine:
    """The choices for one device. The defaults are those of a CPU without bf16, under Linux."""

    device_type: str = "cpu"  # as torch names it
    name: str = "CPU"
    # A 16-bit type only where the hardware computes in it natively; emulation is slower than fp32.
    training_precision: str = "fp32"
    inference_precision: str = "fp32"
    optimizer_kernel: str | None = None  # fused or foreach; None is torch's loop over the tensors
    pins_memory: bool = False  # batches are pinned, and copies to the device don't block
    tunes_convolutions: bool = False  # cuDNN times its algorithms for each input shape
    # Kernels run behind the host. Reading a value would stall them, so shapes never depend on values,
    # and a launch costs more than its arithmetic, so work is done in few large calls.
    asynchronous: bool = False
    cpu_kernels: bool = True  # the routes around oneDNN's slow cases: Winograd, packed weights, fp32 depthwise
    deformable_chunk: int = 2**21  # sampled values that exist at once; on a CPU they stay in the cache
    batch_pixels: int = 2**19  # input pixels in a batch for inference
    concurrent_batches: int = 8  # batches that may be inside the network at once, each on its own thread
    shares_cores: bool = True  # the network computes on the cores that loader workers would use
    steps_between_readings: int = 1  # of the loss, and of whether any rank was told to stop
    start_method: str = "fork"  # of loader workers
    windows: bool = False

    def precision(self, wanted: str, training: bool = False) -> str:
        require_choice("precision", wanted, PRECISIONS)
        if wanted != "auto":
            return wanted
        return self.training_precision if training else self.inference_precision

    def optimizer_options(self, precision: str) -> dict[str, bool]:
        if self.optimizer_kernel is None:
            return {}
        # A fused optimiser undoes fp16's gradient scale inside its step, which is too late for clipping.
        return {"foreach" if precision == "fp16" else self.optimizer_kernel: True}

    def loader_workers(self, cores: int) -> int:
        """For a rank that has this many cores to itself."""
        return cores // 8 if self.shares_cores else min(8, max(1, cores - 1))

    def on(self, system: str) -> Machine:
        """The same device under another operating system, named as in `sys.platform`."""
        return replace(self, start_method="fork" if system == "linux" else "spawn", windows=system == "win32")


CPU = Machine()
BF16_CPU = replace(CPU, training_precision="bf16", inference_precision="bf16")
APPLE_GPU = Machine(
    device_type="mps",
    name="Apple GPU",
    asynchronous=True,
    cpu_kernels=False,
    deformable_chunk=2**27,
    batch_pixels=2**22,
    concurrent_batches=1,
    shares_cores=False,
    steps_between_readings=10,
)
# Every NVIDIA GPU before Ampere.
TURING_GPU = replace(
    APPLE_GPU,
    device_type="cuda",
    name="NVIDIA GPU",
    training_precision="fp16",
    inference_precision="fp16",
    optimizer_kernel="fused",
    pins_memory=True,
    tunes_convolutions=True,
)
# Ampere and all that followed. Training wants bf16's range, and inference fp16's finer mantissa.
AMPERE_GPU = replace(TURING_GPU, training_precision="bf16")

_known: dict[str, Machine] = {}


def _cpu_has_bf16() -> bool:
    import torch

    # The query is private, so a release of torch may lack it.
    query = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return query is not None and query()


def _detect(device: str) -> Machine:
    import torch

    device_type = device.partition(":")[0]
    if device_type == "cpu":
        machine = replace(BF16_CPU if _cpu_has_bf16() else CPU, name=processor_name())
    elif device_type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        machine = replace(AMPERE_GPU if gpu.major >= 8 else TURING_GPU, name=gpu.name)
    elif device_type == "mps":
        machine = APPLE_GPU
    else:
        # Meta tensors, for one, have no values to read.
        machine = replace(APPLE_GPU, device_type=device_type, name=device_type)
    return machine.on(sys.platform)


def machine_of(device: str | torch.device) -> Machine:
    name = str(device)
    if name not in _known:
        _known[name] = _detect(name)
    return _known[name]


@contextmanager
def choices_of(machine: Machine, device: str = "cpu") -> Iterator[Machine]:
    """Within the block, `device` makes another machine's choices. This is how a CPU runs a GPU's code."""
    own = machine_of(device)
    _known[device] = replace(machine, device_type=own.device_type, name=own.name)
    try:
        yield _known[device]
    finally:
        _known[device] = own


def choose_device(name: str) -> str:
    """Settles `auto`, and refuses a device that is missing or that this build of torch can't use."""
    import torch

    if name == "auto":
        if why_cuda_is_unusable() is None:
            return "cuda"
        warn_of_unusable_gpu()
        return "cpu"
    device_type, _, index = str(name).partition(":")
    require_choice("device", device_type, ("auto", "cpu", "cuda", "mps"))
    if device_type == "cuda" and (reason := why_cuda_is_unusable()):
        raise UserError(f"Device '{name}' is not there. {reason}")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if not (index or "0").isdigit() or int(index or 0) >= counts[device_type]:
        raise UserError(f"Device '{name}' is not there: this machine has {counts[device_type]} {device_type} devices.")
    return name


def _chosen_machine(accelerator: str) -> Machine:
    import torch

    if accelerator == "gpu":
        accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
    return machine_of(choose_device(accelerator))


def machine_for_accelerator(accelerator: str, will_fork: bool = False) -> Machine:
    """For Lightning's `accelerator`. A process that has asked CUDA anything can't fork ranks, so then a child asks."""
    require_choice("trainer.accelerator", accelerator, ("auto", "cpu", "gpu", "cuda", "mps"))
    if not will_fork:
        return _chosen_machine(accelerator)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_chosen_machine, accelerator).result()


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """CUDA stages a pageable tensor before the call returns. MPS doesn't, and could read it after it is freed."""
    return tensor.to(device, non_blocking=machine_of(device).pins_memory)


def hardware_name(machine: Machine) -> str:
    import torch

    if not machine.shares_cores:
        return machine.name
    threads = torch.get_num_threads()
    return f"{machine.name}, {threads} thread{'s' if threads > 1 else ''}"
