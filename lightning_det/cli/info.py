"""`lightning-det info`."""

from collections.abc import Sequence

from lightning_det.cli.startup import loading_libraries
from lightning_det.cli.train import training_config
from lightning_det.configuration.arguments import Arguments
from lightning_det.files import write_json
from lightning_det.outputs import writing


def run(words: Sequence[str]) -> None:
    config = training_config(Arguments.parse(words))
    with loading_libraries():
        from lightning_det.building import build, build_detector
        from lightning_det.checkpoint import without_downloads
        from lightning_det.data.formats import visdrone
        from lightning_det.data.loading import format_of, load_dataset
        from lightning_det.models.cost import measure_cost
        from lightning_det.planning import describe, with_anchors

    is_visdrone = format_of(config["data"]) == "visdrone"
    names = visdrone.CLASS_NAMES if is_visdrone else load_dataset(config["data"], ["train"]).class_names
    size = describe(config, names).image_size
    detector = build_detector(without_downloads(with_anchors(config, None)), len(names))
    build(config["loss"])(detector)
    cost = measure_cost(detector, size)
    with writing(config["output_dir"], "info", ["model.json"]) as output:
        write_json(output.work / "model.json", cost)
    print(f"{cost['parameters']:,} parameters for {len(names)} classes")
    print(
        f"{cost['gflops']:.2f} GFLOPs at {size} x {size}; "
        f"{cost['gflops_without_deformable']:.2f} without deformable convolutions"
    )
    print("Head inputs: " + ", ".join(f"P{spec.level} with {spec.channels} channels" for spec in detector.specs))
    print(f"Written to {output.folder / 'model.json'}")
