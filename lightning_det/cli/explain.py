"""`lightning-det explain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_det.cli.options import read_settings, required
from lightning_det.cli.startup import loading_libraries
from lightning_det.errors import UserError
from lightning_det.files import removed_on_failure
from lightning_det.outputs import writing
from lightning_det.settings.commands import ExplainSettings


def run(words: Sequence[str]) -> None:
    settings = read_settings(ExplainSettings, "explain", words)
    checkpoints, pictures = required("checkpoint", settings.checkpoint), required("source", settings.source)
    with loading_libraries():
        import numpy as np
        from tqdm import tqdm

        from lightning_det.checkpoint import load_checkpoint
        from lightning_det.data.images import read_image, write_image
        from lightning_det.inference.gradcam import grad_cam
        from lightning_det.inference.predictor import settings_for
        from lightning_det.inference.runtimes import EXPORT_SUFFIXES
        from lightning_det.inference.sources import Source, find_sources
        from lightning_det.machine import choose_device
        from lightning_det.reports.drawing import heat_overlay, panel, sheet
        from lightning_det.structures import Detections

    sources = [source for source in find_sources(pictures).sources if not source.is_video]
    if not sources:
        raise UserError("`explain` takes images, not videos.")
    models = []
    for path in checkpoints:
        if Path(path).suffix in EXPORT_SUFFIXES:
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

    def picture(source: Source) -> np.ndarray:
        above, below = [], []
        for title, detector, description, inference in models:
            image = read_image(source.path, deep_pixels=description.deep_pixels)
            size = min(1280, 4 * max(image.shape))
            explanation = grad_cam(detector, image, inference, settings.level, settings.detection)
            found = explanation.detections
            found.class_names = description.class_names
            above.append(panel(image, found, f"{title}: {len(found)} detections", size))
            below.append(panel(heat_overlay(image, explanation.heat), Detections.empty(), "Grad-CAM", size))
        return sheet(above + below, len(models))

    names = [f"gradcam/{source.stem}.jpg" for source in sources]
    with writing(settings.output_dir, "explain", names, [source.path for source in sources]) as output:
        for source, name in zip(tqdm(sources, unit="image", disable=None), names, strict=True):
            try:
                drawn = picture(source)
            except UserError as error:
                if len(sources) == 1:
                    raise
                tqdm.write(f"Skipped {source.name}: {error}")
                continue
            with removed_on_failure(output.work / name) as file:
                write_image(file, drawn)
            output.worth_keeping = True
        if not output.worth_keeping:
            raise UserError("No image could be explained.")
    print(f"Written to {output.folder / 'gradcam'}")
