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
        from lightning_det.data.loading import format_of, load_dataset, require_labels
        from lightning_det.models.cost import measure_cost
        from lightning_det.planning import describe, with_anchors
        from lightning_det.sizing import choose_sizes

    # VisDrone's classes and sizes are known, so its figures need no download.
    names = visdrone.CLASS_NAMES
    if format_of(settings.data) != "visdrone" or settings.data.classes or (settings.data.root and settings.automatic):
        dataset = load_dataset(settings.data, [], ["train", "val"])
        names = dataset.class_names
        settings = choose_sizes(settings, require_labels(dataset, next(iter(dataset.splits)))).settings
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
