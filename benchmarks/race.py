"""Train from the start of a process until a deadline, then score all of val. Finished runs are not repeated."""

import argparse
import shutil
import statistics
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.contenders import command, peer
from benchmarks.inputs import write_yolo
from benchmarks.measuring import layers_in_call_order
from benchmarks.ours import settings_of
from lightning_det.building import build_detector
from lightning_det.checkpoint import RAW, Checkpoint
from lightning_det.data.loading import load_dataset
from lightning_det.files import read_json
from lightning_det.machine import hardware_name, machine_of
from lightning_det.planning import describe

PEER = "ultralytics"
ROWS = ["aerial_n", "aerial_s", "aerial_pretrained", PEER]


def run_ours(experiment: str, root: Path, folder: Path, seed: int, seconds: float, overrides: list[str]) -> None:
    command(
        experiment,
        "train",
        f"+experiment={experiment}",
        "recipe=quick",
        f"data.root='{root}'",
        f"seed={seed}",
        "output_dir=.",
        "trainer.accelerator=cpu",
        "spot_checks.count=0",
        f"trainer.callbacks=[{{_target_:benchmarks.deadline.Deadline,seconds:{seconds}}}]",
        *overrides,
    ).run(folder)


def run_peer(root: Path, folder: Path, seed: int, seconds: float) -> None:
    """Its weights then go into our YOLOv8n, so that one pipeline scores both sides."""
    dataset = load_dataset({"format": "visdrone", "root": str(root)}, ["train"])
    train, names = dataset.splits["train"], dataset.class_names
    write_yolo(folder / "yolo", {"train": train, "val": train.subset([0])}, names)
    peer(PEER, "race", seed=seed, seconds=seconds).run(folder)
    shutil.rmtree(folder / "yolo")

    settings = settings_of("+experiment=yolov8n")
    stored = torch.load(folder / "layers.pt")
    detector = build_detector(asdict(settings.model), len(names)).eval()
    for layer, state in zip(layers_in_call_order(detector, stored["images"]), stored["layers"], strict=False):
        layer.load_state_dict(state)
    torch.testing.assert_close(detector(stored["images"]).scores(), stored["scores"], atol=1e-3, rtol=0)
    weights = {RAW + name: value for name, value in detector.state_dict().items()}
    Checkpoint(asdict(settings.model), describe(settings, names), weights).save(folder / "peer.ckpt")
    command(PEER, "eval", "checkpoint=peer.ckpt", f"data.root='{root}'", "output_dir=.", "device=cpu").run(folder)


def summary(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train and val folders")
    parser.add_argument("--rows", nargs="+", default=ROWS, help=f"experiments, or {PEER}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--set", nargs="+", default=[], help="overrides for the experiments; use an --out of their own")
    parser.add_argument("--out", type=Path, default=Path("runs/race"))
    options = parser.parse_args()
    root, seconds = options.data.resolve(), 60 * options.minutes
    cpu = machine_of("cpu")
    print(f"{hardware_name(cpu)}, {cpu.training_precision}, {options.minutes:g} minutes. Mean ± sd over seeds.")
    for row in options.rows:
        folders = {seed: options.out / f"{row}-{options.minutes:g}min-seed{seed}" for seed in options.seeds}
        for seed, folder in folders.items():
            if not (folder / "metrics.json").exists():
                # A run that was cut short has lost its clock, and so it starts again.
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                if row == PEER:
                    run_peer(root, folder, seed, seconds)
                else:
                    run_ours(row, root, folder, seed, seconds, options.set)
        scores = [read_json(folder / "metrics.json") for folder in folders.values()]
        figures = [
            f"{protocol} {key} {summary([100 * score[protocol][key] for score in scores])}"
            for protocol in ("coco", "yolov5")
            for key in ("ap50", "ap")
        ]
        longest = max(float((folder / "seconds.txt").read_text()) for folder in folders.values())
        print(f"{row}: {', '.join(figures)}; the last update ended by {longest:.0f} s", flush=True)


if __name__ == "__main__":
    main()
