"""Exports. All but a checkpoint take float RGB from 0 to 1, [B, 3, H, W], and give boxes and scores before NMS."""

import json
import logging
import tempfile
import warnings
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_det.checkpoint import RAW, Checkpoint
from lightning_det.description import Description
from lightning_det.errors import import_extra
from lightning_det.files import replacing
from lightning_det.inference.runtimes import METADATA_KEY, as_network_input, import_openvino, open_runtime
from lightning_det.inference.torch_runtime import TorchRuntime
from lightning_det.models import Detector
from lightning_det.models.blocks.dyhead import DeformableConv
from lightning_det.models.passes import BoxesAndScores
from lightning_det.ops.deformable import deform_conv_by_grid_sample
from lightning_det.ops.letterbox import PAD_VALUE
from lightning_det.settings.data import MAX_IMAGE_SIZE

FILE_NAMES = {
    "onnx": ["model.onnx"],
    "openvino": ["model.xml", "model.bin"],
    "torch": ["model.pt2"],
    "checkpoint": ["model.ckpt"],
}
OPSET = 19


def _onnx_deform_conv(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int) -> Tensor:
    settings = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [stride] * 2}
    inputs = x, weight, offset, weight.new_zeros(len(weight)), mask
    shape = x.shape[0], len(weight), *offset.shape[2:]
    return torch.onnx.ops.symbolic("DeformConv", inputs, settings, dtype=x.dtype, shape=shape, version=OPSET)  # type: ignore[arg-type]


def _metadata(description: Description) -> str:
    preprocessing = {"layout": "NCHW", "colour": "RGB", "divide_by": 255, "pad_value": PAD_VALUE, "padding": "centred"}
    return json.dumps({"description": asdict(description), "preprocessing": preprocessing})


def _traced(detector: Detector, operator: Any) -> torch.export.ExportedProgram:
    """With a free batch size, and any height and width that are multiples of the stride."""
    network = BoxesAndScores(detector.fused()).eval()
    for module in network.modules():
        if isinstance(module, DeformableConv):
            module.operator = operator
    rows, columns = (
        torch.export.Dim(name, min=1, max=MAX_IMAGE_SIZE // detector.stride) for name in ("rows", "columns")
    )
    shapes = {0: torch.export.Dim("batch", min=1, max=4096), 2: detector.stride * rows, 3: detector.stride * columns}
    example = torch.zeros(2, 3, 5 * detector.stride, 7 * detector.stride)
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        return torch.export.export(network, (example,), dynamic_shapes=(shapes,))


def export_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """The weights to predict with, with kernels in fp16, and nothing of the run: no optimiser, settings or paths."""
    weights = {RAW + name: value.half() if value.ndim == 4 else value for name, value in checkpoint.weights.items()}
    Checkpoint(checkpoint.model, checkpoint.description, weights).save(path)


def export_torch(detector: Detector, description: Description, path: Path) -> None:
    """In standard operators, so that the file loads without this package."""
    program = _traced(detector, deform_conv_by_grid_sample)
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with replacing(path) as partial, partial.open("wb") as file:
        torch.export.save(program, file, extra_files={METADATA_KEY: _metadata(description)})


def export_onnx(detector: Detector, description: Description, path: Path, grid_sample: bool = False) -> None:
    import_extra("onnxscript", "onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    traced = _traced(detector, deform_conv_by_grid_sample if grid_sample else _onnx_deform_conv)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(traced, opset_version=OPSET, output_names=["boxes", "scores"], verbose=False)
    assert program is not None
    program.model.metadata_props[METADATA_KEY] = _metadata(description)
    # Stack traces would ship the exporting machine's paths with the model.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    with replacing(path) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())


def _quantised(model: Any, batches: Iterable[np.ndarray]) -> Any:
    nncf = import_extra("nncf", "openvino")
    nncf.set_log_level(logging.ERROR)
    # What follows the last convolutions decodes boxes, which needs far more than 8 bits.
    feeding: set[str] = set()
    for node in reversed(model.get_ordered_ops()):
        if "Convolution" in node.get_type_name() or node.get_friendly_name() in feeding:
            feeding |= {
                node.get_friendly_name(),
                *(value.get_node().get_friendly_name() for value in node.input_values()),
            }
    decoding = [node.get_friendly_name() for node in model.get_ordered_ops() if node.get_friendly_name() not in feeding]
    scope = nncf.IgnoredScope(names=decoding, validate=False)
    calibration = nncf.Dataset(list(batches), as_network_input)
    return nncf.quantize(
        model,
        calibration,
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=calibration.get_length(),
        ignored_scope=scope,
    )


def export_openvino(
    detector: Detector,
    description: Description,
    path: Path,
    grid_sample: bool = False,
    calibration: Iterable[np.ndarray] | None = None,
) -> None:
    """With `calibration`, uint8 batches of the user's images, the convolutions become INT8."""
    openvino = import_openvino()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        export_onnx(detector, description, Path(folder, "model.onnx"), grid_sample)
        model = openvino.Core().read_model(Path(folder, "model.onnx"))
        if calibration is not None:
            model = _quantised(model, calibration)
        model.set_rt_info(_metadata(description), METADATA_KEY)
        openvino.save_model(model, Path(folder, path.name), compress_to_fp16=False)
        for name in (path.with_suffix(".bin").name, path.name):
            Path(folder, name).replace(path.with_name(name))


def difference(detector: Detector, path: Path, batch: np.ndarray, trust: Collection[str] = ()) -> tuple[float, float]:
    """The largest gaps from PyTorch: in score, and in pixels over the hundred best boxes of each image."""
    boxes, scores = TorchRuntime.of_detector(detector, "cpu", "fp32")(batch, 0)
    other_boxes, other_scores = open_runtime(path, "cpu", "fp32", trust)[0](batch, 0)
    best = np.argsort(-scores.max(2), 1)[:, :100, None]
    box_gaps = np.take_along_axis(np.abs(boxes - other_boxes), best, 1)
    return float(np.abs(scores - other_scores).max()), float(box_gaps.max())
