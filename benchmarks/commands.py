"""Each feature on a small input and on one ten times larger, as a whole process and from a running Python program."""

import argparse
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio

from benchmarks.contenders import REPOSITORY, SHIPPED, command
from benchmarks.inputs import write_flight
from benchmarks.measuring import seconds_of
from benchmarks.scaling import replicate
from lightning_det import Predictor, evaluate, runs, train
from lightning_det.data.images import read_image

STORED_RUN = REPOSITORY / "tests/fixtures/run_v1"


class Case(NamedTuple):
    words: list[str]
    from_python: Callable[[], Any] | None = None


def _linked(images: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for image in images:
        (folder / image.name).symlink_to(image)
    return folder


def _write_raster(image: Path, path: Path, side: int) -> None:
    """A GeoTIFF at 5 cm a pixel that repeats a photo."""
    photo = read_image(image)
    pixels = np.tile(photo, (side // photo.shape[0] + 1, side // photo.shape[1] + 1, 1))[:side, :side]
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.05, 0, 500_000, 0, -0.05, 5_000_000)}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", tiled=True, **place) as raster:
        raster.write(pixels.transpose(2, 0, 1))


def _write_runs(folder: Path, count: int) -> None:
    for index in range(count):
        run = Path(shutil.copytree(STORED_RUN, folder / str(index)))
        shutil.copyfile(run / runs.LAST, run / runs.BEST)
        record = runs.read_record(run)
        record["seed"], record["config"]["optimizer"]["lr"] = index % 3, index // 3
        runs.write_record(run, record)


def cases(root: Path, weights: Path, work: Path, factor: int) -> dict[str, Case]:
    replicate(root, data := work / "data", 30 * factor)
    images = sorted((data / "VisDrone2019-DET-train/images").iterdir())
    few = _linked(images[: 2 * factor], work / "few")
    write_flight(images[0], video := work / "flight.mp4", (1280, 720), 30 * factor)
    _write_raster(images[0], raster := work / "survey.tif", round(2000 * factor**0.5))
    _write_runs(work / "runs", 3 * factor)
    model, photos = f"checkpoint={weights}", f"source={images[0].parent}"
    scoring = [model, f"data.root={data}", "split=train"]
    training = ["+experiment=aerial_n", "recipe=quick", f"data.root={data}", f"trainer.max_steps={10 * factor}"]
    return {
        "--help": Case(["train", "--help"]),
        "inspect, 30 images": Case(["inspect", f"data.root={data}"]),
        "train aerial_n, 30 images and 10 steps": Case(["train", *training], lambda: train(*training)),
        "eval, 30 images": Case(["eval", *scoring], lambda: evaluate(*scoring)),
        "predict with pictures and counts, 30 images": Case(
            ["predict", model, photos], lambda: Predictor.load(weights)(images)
        ),
        "predict formats=[dataset], 30 images": Case(["predict", model, photos, "formats=[dataset]", "annotate=false"]),
        "predict with the shipped weights, 2 images": Case(
            ["predict", f"checkpoint={SHIPPED}", f"source={few}"], lambda: Predictor.load(SHIPPED)(images[: 2 * factor])
        ),
        "predict track=true, 30 frames": Case(
            ["predict", model, f"source={video}", "track=true"],
            lambda: deque(Predictor.load(weights).video(video, track=True), 0),
        ),
        "predict formats=[geojson], 4 megapixels": Case(
            ["predict", model, f"source={raster}", "formats=[geojson]"], lambda: Predictor.load(weights)(raster)
        ),
        "explain, 2 images": Case(["explain", model, f"source={few}"]),
        "report, 3 runs": Case(["report", f"runs={work}/runs"]),
        "export, 0.07 and 1.8 M parameters": Case(
            ["export", f"checkpoint={STORED_RUN / runs.LAST if factor == 1 else weights}"]
        ),
        "export format=checkpoint, 0.07 M parameters": Case(
            ["export", f"checkpoint={STORED_RUN / runs.LAST if factor == 1 else SHIPPED}", "format=checkpoint"]
        ),
    }


def _timed(case: Case, work: Path) -> str:
    process = command(case.words[0], *case.words)
    process.run(work)
    in_python = f" ({seconds_of(case.from_python, 1, lambda: None)[0]:.2f} s from Python)" if case.from_python else ""
    return f"{process.seconds[0]:.2f} s{in_python}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train folder's parent")
    parser.add_argument("--weights", type=Path, default=Path("../shared/reference/yolov5n-visdrone.pt"))
    options = parser.parse_args()
    root, weights = options.data.resolve(), options.weights.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        work = Path(folder)
        os.environ["LIGHTNING_DET_CACHE"] = str(work / "cache")
        small, large = (cases(root, weights, work / str(factor), factor) for factor in (1, 10))
        for name in small:
            print(f"{name}: {_timed(small[name], work)}; ten times larger: {_timed(large[name], work)}", flush=True)


if __name__ == "__main__":
    main()
