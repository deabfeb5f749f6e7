"""`lightning-det export`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.outputs import writing
from lightning_det.settings.commands import ExportSettings

if TYPE_CHECKING:
    import numpy as np

    from lightning_det.description import Description

# Larger gaps than these are a wrong export, not rounding.
SCORE_TOLERANCE, PIXEL_TOLERANCE = 0.01, 1.0


def _calibration_batches(settings: ExportSettings, description: Description) -> list[np.ndarray]:
    """One view each of some training images, as the network would be given them."""
    import numpy as np

    from lightning_det.data.images import read_image
    from lightning_det.data.loading import load_dataset
    from lightning_det.inference.predictor import settings_for
    from lightning_det.inference.views import prepare
    from lightning_det.ops.letterbox import padded_batch

    if settings.data.format != "demo" and not settings.data.root:
        raise UserError("int8=true calibrates on your images: give data.root=DIR.")
    splits = load_dataset(settings.data, [], ["train"]).splits or load_dataset(settings.data, ["val"]).splits
    split = next(iter(splits.values()))
    rng, batches = np.random.default_rng(0), []
    for index in rng.permutation(len(split))[: settings.calibration_images]:
        frame = prepare(read_image(split[index].path, deep_pixels=description.deep_pixels), settings_for(description))
        view = frame.views[rng.integers(len(frame.views))]
        batches.append(padded_batch([frame.pixels(view)], description.stride))
    return batches


def _generated_batch(stride: int) -> np.ndarray:
    import numpy as np

    from lightning_det.data.demo import draw_scene
    from lightning_det.ops.letterbox import resize

    scenes = [draw_scene(np.random.default_rng(seed))[0] for seed in range(3)]
    return np.stack([resize(scene, 8 * stride, 6 * stride) for scene in scenes])


def run(words: Sequence[str]) -> None:
    settings = read_settings(ExportSettings, "export", words)
    checkpoint_file, format = required("checkpoint", settings.checkpoint), settings.format
    if settings.int8 and format != "openvino":
        raise UserError("int8=true needs format=openvino.")
    with loading_libraries():
        from lightning_det.checkpoint import load_checkpoint
        from lightning_det.inference import export

    checkpoint = load_checkpoint(checkpoint_file)
    detector, description = checkpoint.detector(settings.trust), checkpoint.description
    calibration = _calibration_batches(settings, description) if settings.int8 else None
    names, grid_sample = export.FILE_NAMES[format], settings.deformable == "grid_sample"
    # Each format is a result of its own, so that several can share a folder.
    with writing(settings.output_dir, f"export-{format}", names) as output:
        path = output.work / names[0]
        if format == "checkpoint":
            export.export_checkpoint(checkpoint, path)
        elif format == "torch":
            export.export_torch(detector, description, path)
        elif format == "onnx":
            export.export_onnx(detector, description, path, grid_sample)
        else:
            export.export_openvino(detector, description, path, grid_sample, calibration)

        batch = calibration[0] if calibration else _generated_batch(description.stride)
        scores, pixels = export.difference(detector, path, batch, settings.trust)
        print(
            f"Largest difference from PyTorch at {batch.shape[2]} x {batch.shape[1]}: {scores:.1e} in score, "
            f"{pixels:.1e} px in the best boxes"
        )
        if not calibration and not (scores <= SCORE_TOLERANCE and pixels <= PIXEL_TOLERANCE):
            raise UserError("The export does not match PyTorch, so it was not kept.")
    advice = ". Score it with `eval`: INT8 costs some accuracy." if calibration else ""
    print(f"Written to {output.folder / names[0]}{advice}")
