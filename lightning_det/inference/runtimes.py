"""Opening a checkpoint or an export as something that maps a uint8 batch to boxes and scores."""

import copy
import json
import os
import sys
import threading
import zipfile
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lightning_det.description import Description
from lightning_det.errors import UserError, import_extra, require_choice
from lightning_det.host import usable_cores
from lightning_det.machine import CPU, PRECISIONS, TURING_GPU, Machine, choose_device

METADATA_KEY = "lightning_det"
EXPORT_SUFFIXES = (".onnx", ".xml", ".pt2")


class Runtime(Protocol):
    machine: Machine

    def __call__(self, batch: np.ndarray, rows_needed: int, above: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """[B, H, W, 3] to [B, N, 4] and [B, N, classes].

        Rows may be left out, unless they are among an image's best `rows_needed` or have a score `above` this.
        """

    def shared_by(self, workers: int) -> AbstractContextManager[Runtime]:
        """A runtime for this many new threads to call at once."""


def as_network_input(batch: np.ndarray) -> np.ndarray:
    return np.divide(batch.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C")


def import_openvino() -> Any:
    # With its telemetry package out of reach, OpenVINO and NNCF send nothing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_extra("openvino", "openvino")


class OnnxRuntime:
    def __init__(self, path: Path, device: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        onnxruntime = import_extra("onnxruntime", "onnx")
        onnxruntime.disable_telemetry_events()
        has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        if device not in ("auto", "cpu") and not (has_cuda and device.startswith("cuda")):
            raise UserError(
                f"This onnxruntime can't use device '{device}'. Install onnxruntime-gpu, or use device=cpu."
            )
        self.machine = CPU
        providers: list[Any] = ["CPUExecutionProvider"]
        if has_cuda and device != "cpu":
            self.machine = TURING_GPU
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(device.partition(":")[2] or 0)}))
        self.free_slots = threading.Semaphore(self.machine.concurrent_batches)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        # Spinning threads would take the cores from the decoders between batches.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(str(path), options, providers=providers)
        self.metadata = self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def shared_by(self, workers: int) -> AbstractContextManager[Runtime]:
        return nullcontext(self)

    def __call__(self, batch: np.ndarray, rows_needed: int, above: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        images = as_network_input(batch)
        with self.free_slots:
            boxes, scores = self.session.run(None, {"images": images})
        return boxes, scores


class OpenVinoRuntime:
    machine = CPU

    def __init__(self, path: Path, precision: str) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        model = core.read_model(path)
        self.metadata = model.get_rt_info(METADATA_KEY).astype(str) if model.has_rt_info(METADATA_KEY) else None
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        steps.input().preprocess().convert_element_type(openvino.Type.f32).scale(255.0)
        # Under bf16 OpenVINO keeps what follows the last convolutions, and so the boxes, in fp32. Its own default is
        # not used, as that is fp16 on some CPUs.
        fastest = "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
        hint = {"auto": fastest, "fp32": "f32", "bf16": "bf16", "fp16": "f16"}[precision]
        compile_model = partial(core.compile_model, steps.build(), "CPU")
        # Compiling takes as long as several frames, and a program may pass many short lists.
        self.compiled_for = cache(
            lambda workers: compile_model({"INFERENCE_PRECISION_HINT": hint, "NUM_STREAMS": workers})
        )
        self.model, self.local = self.compiled_for(1), threading.local()

    def shared_by(self, workers: int) -> AbstractContextManager[Runtime]:
        shared = copy.copy(self)
        shared.model, shared.local = self.compiled_for(workers), threading.local()
        return nullcontext(shared)

    def __call__(self, batch: np.ndarray, rows_needed: int, above: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(self.local, "request"):
            self.local.request = self.model.create_infer_request()
        boxes, scores = self.local.request.infer(batch, share_inputs=True).to_tuple()
        return boxes, scores


def _open_program(path: Path, device: str) -> tuple[Runtime, str | None]:
    import torch
    from torch.export.passes import move_to_device_pass

    from lightning_det.inference.torch_runtime import TorchRuntime

    # torch.export.load unpickles without limits. Our exports hold no pickle, so refuse any that does.
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith(f"/extra/{METADATA_KEY}") for name in archive.namelist()):
            raise UserError(f"{path} was not made by `lightning-det export`.")
        for member in archive.infolist():
            place = member.filename.partition("/")[2]
            is_config = place.endswith("_config.json")
            flagged = is_config and any(
                entry["use_pickle"] for entry in json.loads(archive.read(member))["config"].values()
            )
            opaque = (
                place.startswith("data/")
                and not is_config
                and not place.startswith(("data/weights/weight_", "data/constants/tensor_"))
            )
            if flagged or (opaque and member.file_size) or not place:
                raise UserError(
                    f"{path} was refused: it holds pickled objects or compiled code. Nothing in it was run."
                )
    extra = {METADATA_KEY: ""}
    device = choose_device(device)
    program = move_to_device_pass(torch.export.load(path, extra_files=extra), device)
    return TorchRuntime(program.module(), device, "fp32"), extra[METADATA_KEY]


def _open_export(path: Path, device: str, precision: str) -> tuple[Runtime, str | None]:
    if path.suffix == ".pt2":
        return _open_program(path, device)
    runtime = OnnxRuntime(path, device) if path.suffix == ".onnx" else OpenVinoRuntime(path, precision)
    return runtime, runtime.metadata


def _open_checkpoint(path: Path, device: str, precision: str, trust: Collection[str]) -> tuple[Runtime, Description]:
    import torch

    from lightning_det.checkpoint import load_checkpoint
    from lightning_det.inference.torch_runtime import TorchRuntime

    checkpoint = load_checkpoint(path)
    # Building a network draws its first weights, which must not move the host program's random stream.
    with torch.random.fork_rng(devices=[]):
        return TorchRuntime.of_detector(checkpoint.detector(trust), device, precision), checkpoint.description


def open_runtime(path: Path, device: str, precision: str, trust: Collection[str]) -> tuple[Runtime, Description]:
    require_choice("precision", precision, PRECISIONS)
    if path.is_dir() and (path / "model.xml").exists():
        path /= "model.xml"
    if not path.is_file():
        raise UserError(f"checkpoint: {path} is not a file.")
    if path.suffix not in EXPORT_SUFFIXES:
        return _open_checkpoint(path, device, precision, trust)
    if path.suffix != ".xml" and precision not in ("auto", "fp32"):
        raise UserError(f"A {path.suffix} export runs in fp32, not {precision}.")
    try:
        runtime, metadata = _open_export(path, device, precision)
    except UserError:
        raise
    except Exception as error:  # Each runtime has exception classes of its own, with no common base.
        raise UserError(f"{path} can't be opened: {str(error).strip()[:300]}") from error
    if not metadata:
        raise UserError(f"{path} lacks class names and preprocessing. Make it with `lightning-det export`.")
    stored = json.loads(metadata)
    return runtime, Description(**stored["description"])
