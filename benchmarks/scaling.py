"""Indexing 6,500 and 65,000 images, the time to the first step, and the memory of ranks and workers (Linux)."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measuring import added_memory
from lightning_det.data.loading import load_dataset


def replicate(root: Path, folder: Path, count: int) -> None:
    """Links to real images and annotations, under new names."""
    images = sorted((root / "VisDrone2019-DET-train/images").iterdir())
    for split, size in (("train", count), ("val", 4)):
        for kind, suffix in (("images", ".jpg"), ("annotations", ".txt")):
            (target := folder / f"VisDrone2019-DET-{split}" / kind).mkdir(parents=True)
            for index in range(size):
                image = images[index % len(images)]
                os.symlink(image.parents[1] / kind / f"{image.stem}{suffix}", target / f"{index:07}{suffix}")


def index(folder: str) -> None:
    start = time.perf_counter()
    memory = added_memory(lambda: load_dataset({"format": "visdrone", "root": folder}, ["train"]))
    print(json.dumps([time.perf_counter() - start, memory / 1e6]))


def worker_memory(folder: Path) -> list[int]:
    """The workers' own megabytes at the end of each epoch."""
    import psutil

    words: list[Any] = [
        "model.width=0.125",
        "model.levels=[2]",
        "data.image_size=64",
        "data.batch_size=32",
        "data.workers=2",
        "data.cache=true",
    ]
    words += [
        f"data.root={folder}",
        "trainer.max_epochs=5",
        "trainer.limit_val_batches=0",
        f"output_dir={folder / 'run'}",
    ]
    with psutil.Popen(
        [sys.executable, "-m", "lightning_det", "train", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as training:
        ends = (line for line in training.stdout if line.startswith("Epoch") and not line.startswith("Epoch 5"))
        return [sum(worker.memory_full_info().uss for worker in training.children()) // 10**6 for _ in ends]


def memory_of_four_ranks(folder: Path) -> tuple[float, float]:
    """The megabytes of the file of frames, and those of it that four ranks and their spawned workers hold together."""
    import psutil

    words = ["model.width=0.125", "model.levels=[3]", "data.train_images=200", "data.workers=1", "trainer.devices=4"]
    words += [f"data.root={folder}", "trainer.max_epochs=2", "trainer.limit_val_batches=0", "plots=false"]
    cache = folder.with_name("shared-cache")
    # Every rank runs this file, and so starts its workers as Windows and macOS do.
    command = [sys.executable, str(Path(__file__).with_name("spawning.py")), "train", *words]
    environment = os.environ | {"LIGHTNING_DET_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    with psutil.Popen(
        command, cwd=folder.parent, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as training:
        next(line for line in training.stdout if line.startswith("Epoch 1"))
        maps = [entry for process in (training, *training.children(recursive=True)) for entry in process.memory_maps()]
        training.communicate()
    held = sum(entry.pss for entry in maps if entry.path.startswith(str(cache)))
    return max(file.stat().st_size for file in cache.rglob("*")) / 1e6, held / 1e6


def seconds_to_first_step(folder: Path) -> list[float]:
    """Of a whole process that makes one step: with images that are new, and then with the same ones again."""
    words = ["+experiment=yolov5n", f"data.root={folder}", "trainer.max_steps=1", "trainer.limit_val_batches=0"]
    command = [sys.executable, "-m", "lightning_det", "train", *words, "plots=false"]
    environment = os.environ | {"LIGHTNING_DET_CACHE": str(folder.with_name("cache"))}
    times = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder.parent, env=environment, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train folder's parent")
    root = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        costs = []
        for count in (6_500, 65_000):
            replicate(root, folder := Path(scratch, str(count)), count)
            code = "import sys; from benchmarks.scaling import index; index(sys.argv[1])"
            costs.append(
                json.loads(subprocess.run([sys.executable, "-c", code, folder], capture_output=True, check=True).stdout)
            )
            print("{:,} images: {:.1f} s, {:.0f} MB".format(count, *costs[-1]))
        print(
            "Ten times the images: {:.1f} times the time, {:.1f} times the memory".format(
                *(b / a for a, b in zip(*costs, strict=True))
            )
        )
        new, again = seconds_to_first_step(Path(scratch, "6500"))
        print(f"One step on 6,500 images: {new:.1f} s when they are new, {again:.1f} s after that")
        size, held = memory_of_four_ranks(Path(scratch, "6500"))
        print(f"Four ranks and their spawned workers hold {held:.0f} MB of frames, whose file has {size:.0f} MB")
        print(f"Two workers on 6,500 images, MB after each epoch: {worker_memory(Path(scratch, '6500'))}")


if __name__ == "__main__":
    main()
