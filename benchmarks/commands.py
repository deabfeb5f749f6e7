"""Each command's whole process, on a small input and on one ten times larger."""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.contenders import REPOSITORY, command
from benchmarks.scaling import replicate
from lightning_det import runs

STORED_RUN = REPOSITORY / "tests/fixtures/run_v1"


def cases(root: Path, weights: Path, work: Path, factor: int) -> dict[str, list[str]]:
    replicate(root, data := work / f"data{factor}", 30 * factor)
    images = sorted((data / "VisDrone2019-DET-train/images").iterdir())
    (few := work / f"few{factor}").mkdir()
    for image in images[: 2 * factor]:
        (few / image.name).symlink_to(image)
    for index in range(3 * factor):
        folder = Path(shutil.copytree(STORED_RUN, work / f"runs{factor}/{index}"))
        shutil.copyfile(folder / runs.LAST, folder / runs.BEST)
        record = runs.read_record(folder)
        record["seed"], record["config"]["optimizer"]["lr"] = index % 3, index // 3
        runs.write_record(folder, record)
    model = f"checkpoint={weights}"
    return {
        "--help": ["train", "--help"],
        "inspect, 30 images": ["inspect", f"data.root={data}"],
        "eval, 30 images": ["eval", model, f"data.root={data}", "split=train"],
        "predict with pictures, 30 images": ["predict", model, f"source={images[0].parent}"],
        "explain, 2 images": ["explain", model, f"source={few}"],
        "report, 3 runs": ["report", f"runs={work}/runs{factor}"],
        "export, 0.07 and 1.8 M parameters": [
            "export",
            f"checkpoint={STORED_RUN / runs.LAST if factor == 1 else weights}",
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train folder's parent")
    parser.add_argument("--weights", type=Path, default=Path("../shared/reference/yolov5n-visdrone.pt"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (cases(options.data.resolve(), options.weights.resolve(), Path(folder), n) for n in (1, 10))
        for name in small:
            pair = [command(name, *words) for words in (small[name], large[name])]
            for contender in pair:
                contender.run(Path(folder))
            print(f"{name}: {pair[0].seconds[0]:.2f} s; ten times larger: {pair[1].seconds[0]:.2f} s", flush=True)


if __name__ == "__main__":
    main()
