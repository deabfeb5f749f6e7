"""`lightning-det explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.outputs import output_folder
from lightning_det.settings.commands import ExplainSettings


def run(words: Sequence[str]) -> None:
    settings = read_settings(ExplainSettings, "explain", words)
    checkpoints, pictures = required("checkpoint", settings.checkpoint), required("source", settings.source)
    with loading_libraries():
        from tqdm import tqdm

        from lightning_det.checkpoint import load_checkpoint
        from lightning_det.data.images import read_image, write_image
        from lightning_det.inference.gradcam import grad_cam
        from lightning_det.inference.predictor import settings_for
        from lightning_det.inference.sources import find_sources
        from lightning_det.machine import choose_device
        from lightning_det.reports.drawing import heat_overlay, panel, sheet
        from lightning_det.structures import Detections

    own = Path(settings.output_dir).expanduser() / "gradcam" if settings.output_dir else None
    sources = [source for source in find_sources(pictures, own) if not source.is_video]
    if not sources:
        raise UserError("`explain` takes images, not videos.")
    models = []
    for path in checkpoints:
        if Path(path).suffix in (".onnx", ".xml", ".pt2"):
            raise UserError(f"{path} is an export, which has no gradients. Give its checkpoint.")
        checkpoint = load_checkpoint(path)
        detector = checkpoint.detector(settings.trust).fused().to(choose_device(settings.device))
        options: dict[str, Any] = {
            "confidence": settings.confidence,
            "classes": settings.classes,
            "image_size": settings.data.image_size,
        }
        title = "/".join(part for part in Path(path).parts[-3:] if part != "checkpoints")
        models.append((title, detector, checkpoint.description, settings_for(checkpoint.description, **options)))

    folder, written = output_folder(settings.output_dir, "explain") / "gradcam", 0
    for source in tqdm(sources, unit="image", disable=None):
        try:
            image, above, below = read_image(source.path), [], []
            size = min(1280, 4 * max(image.shape))
            for title, detector, description, inference in models:
                explanation = grad_cam(detector, image, inference, settings.level, settings.detection)
                explanation.detections.class_names = description.class_names
                above.append(
                    panel(image, explanation.detections, f"{title}: {len(explanation.detections)} detections", size)
                )
                below.append(panel(heat_overlay(image, explanation.heat), Detections.empty(), "Grad-CAM", size))
        except UserError as error:
            if len(sources) == 1:
                raise
            tqdm.write(f"Skipped {source.name}: {error}")
            continue
        write_image(folder / f"{source.stem}.jpg", sheet(above + below, len(models)))
        written += 1
    if not written:
        raise UserError("No image could be explained.")
    print(f"Written to {folder}")
