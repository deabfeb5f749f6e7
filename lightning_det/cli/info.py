"""`lightning-det info`."""

from collections.abc import Sequence

from lightning_det.cli.startup import loading_libraries
from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.instantiating import make_loss
from lightning_det.configuration.training import training_settings
from lightning_det.files import write_json
from lightning_det.outputs import writing


def run(words: Sequence[str]) -> None:
    settings = training_settings(Arguments.parse(words))
    with loading_libraries():
        from lightning_det.building import build_detector
        from lightning_det.checkpoint import without_downloads
        from lightning_det.data.formats import visdrone
        from lightning_det.data.loading import format_of, load_dataset
        from lightning_det.models.cost import measure_cost
        from lightning_det.planning import describe, with_anchors

    is_visdrone = format_of(settings.data) == "visdrone" and not settings.data.classes
    names = visdrone.CLASS_NAMES if is_visdrone else load_dataset(settings.data, ["train"]).class_names
    size = describe(settings, names).image_size
    detector = build_detector(without_downloads(with_anchors(settings, None)), len(names))
    make_loss(settings.loss, detector)
    cost = measure_cost(detector, size)
    with writing(settings.output_dir, "info", ["model.json"]) as output:
        write_json(output.work / "model.json", cost)
    print(f"{cost['parameters']:,} parameters for {len(names)} classes")
    print(
        f"{cost['gflops']:.2f} GFLOPs at {size} x {size}; "
        f"{cost['gflops_without_deformable']:.2f} without deformable convolutions"
    )
    print("Head inputs: " + ", ".join(f"P{spec.level} with {spec.channels} channels" for spec in detector.specs))
    print(f"Written to {output.folder / 'model.json'}")
