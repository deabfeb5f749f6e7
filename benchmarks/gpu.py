"""On CUDA: SMT-YOLOv5s's step and memory at batch 8, and how busy training keeps the GPU."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.contenders import command, ours, race
from benchmarks.inputs import write_inputs


def utilisation(experiment: str, root: Path, work: Path) -> float:
    """The median that nvidia-smi reports from the end of the first epoch to the end of the second."""
    words = (
        "train",
        f"+experiment={experiment}",
        f"data.root={root}",
        "data.workers=8",
        "trainer.max_epochs=2",
        "trainer.limit_val_batches=0",
    )
    with subprocess.Popen(command(experiment, *words).command, cwd=work, stdout=subprocess.PIPE, text=True) as training:
        epochs = (line for line in training.stdout or [] if line.startswith("Epoch"))
        next(epochs)
        query = [
            "nvidia-smi",
            "--id=0",
            "--query-gpu=utilization.gpu",
            "--format=csv,noheader,nounits",
            "--loop-ms=200",
        ]
        with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as monitor:
            next(epochs)
            monitor.terminate()
            readings = monitor.communicate()[0].split()
        training.communicate()
    return statistics.median(map(int, readings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train and val folders")
    root = parser.parse_args().data.resolve()
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(root, work := Path(folder), 8, 8)
        contenders = [
            ours("ours", "smt_step", repeats=10, batch=8, device="cuda"),
            ours(
                "torchvision's kernel under autocast",
                "smt_step",
                False,
                repeats=10,
                batch=8,
                device="cuda",
                torchvision=True,
            ),
        ]
        race("smt_step", contenders, 1, work)
        for experiment in ("yolov5s", "yolov8s"):
            print(f"{experiment}: {utilisation(experiment, root, work):.0f}% GPU use with 8 loader workers")


if __name__ == "__main__":
    main()
