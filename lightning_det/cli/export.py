"""`lightning-det export`."""

from collections.abc import Sequence

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.outputs import output_folder
from lightning_det.settings.commands import ExportSettings

# Larger gaps than these are a wrong export, not rounding.
SCORE_TOLERANCE, PIXEL_TOLERANCE = 0.01, 1.0


def run(words: Sequence[str]) -> None:
    settings = read_settings(ExportSettings, "export", words)
    checkpoint_file = required("checkpoint", settings.checkpoint)
    with loading_libraries():
        import numpy as np

        from lightning_det.checkpoint import load_checkpoint
        from lightning_det.data.demo import draw_scene
        from lightning_det.data.images import read_image
        from lightning_det.data.loading import load_dataset
        from lightning_det.inference import export
        from lightning_det.inference.predictor import settings_for
        from lightning_det.inference.views import prepare
        from lightning_det.ops.letterbox import padded_batch, resize

    format = settings.format
    if settings.int8 and format != "openvino":
        raise UserError("int8=true needs format=openvino.")
    checkpoint = load_checkpoint(checkpoint_file)
    detector, description = checkpoint.detector(settings.trust), checkpoint.description
    stride, calibration = description.stride, None
    if settings.int8:
        if settings.data.format != "demo" and not settings.data.root:
            raise UserError("int8=true calibrates on your images: give data.root=DIR.")
        splits = load_dataset(settings.data, [], ["train"]).splits or load_dataset(settings.data, ["val"]).splits
        split, rng, calibration = next(iter(splits.values())), np.random.default_rng(0), []
        for index in rng.permutation(len(split))[: settings.calibration_images]:
            frame = prepare(read_image(split[index].path), settings_for(description))
            calibration.append(padded_batch([frame.pixels(frame.views[rng.integers(len(frame.views))])], stride))

    path, grid_sample = (
        output_folder(settings.output_dir, "export") / export.FILE_NAMES[format],
        settings.deformable == "grid_sample",
    )
    if format == "torch":
        export.export_torch(detector, description, path)
    elif format == "onnx":
        export.export_onnx(detector, description, path, grid_sample)
    else:
        export.export_openvino(detector, description, path, grid_sample, calibration)

    scenes = [resize(draw_scene(np.random.default_rng(seed))[0], 8 * stride, 6 * stride) for seed in range(3)]
    batch = calibration[0] if calibration else np.stack(scenes)
    scores, pixels = export.difference(detector, path, batch)
    print(
        f"Largest difference from PyTorch at {batch.shape[2]} x {batch.shape[1]}: {scores:.1e} in score, "
        f"{pixels:.1e} px in the best boxes"
    )
    if not calibration and not (scores <= SCORE_TOLERANCE and pixels <= PIXEL_TOLERANCE):
        raise UserError(f"{path} does not match PyTorch. Don't ship it.")
    print(f"Written to {path}" + (". Score it with `eval`: INT8 costs some accuracy." if calibration else ""))
