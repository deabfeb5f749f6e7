"""docs/extending.md, run as it is written."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_det.data.demo import demo_root
from tests.support import REPOSITORY, SMALL, load, read_json, run_program, stored
from tests.test_sweeps import report_rows, states

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_cache")]


@pytest.fixture(autouse=True)
def commands():
    """Writes the page's files, and gives the words of its commands."""
    page = (REPOSITORY / "docs/extending.md").read_text("utf-8")
    for name, content in re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", page, re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    lines = re.findall(r"^lightning-det (train .*?) data\.root=DIR", page.replace("\\\n", ""), re.M)
    return [line.split() for line in lines]


def test_a_block_in_an_ablation(commands, short):
    words = *commands[0], *SMALL, *short, "output_dir=out"
    run_program(*words)
    plain, added = report_rows("out")
    assert int(added["parameters"]) > int(plain["parameters"]) and float(added["latency_ms"]) > 0
    scoring = "eval", f"checkpoint={next(Path('out').glob('eca*/checkpoints/best.ckpt'))}", short[0], "plots=false"
    assert "trust=[my_blocks]" in run_program(*scoring, code=1).stderr
    assert "AP50" in run_program(*scoring, "trust=[my_blocks]").stdout
    Path("my_blocks.py").write_text(Path("my_blocks.py").read_text().replace("sigmoid", "tanh"))
    assert states(run_program(*words).stdout) == ["finished", "train"]


def test_a_box_loss_an_assigner_an_optimiser_a_decay_and_a_callback(commands, scenes):
    plain = "schedule.warmup_epochs=0", "schedule.warmup_steps=0", "schedule.final_lr_fraction=0"
    run_program(*commands[1], *SMALL, *plain, f"data.root={scenes}", "trainer.max_epochs=2", "output_dir=run")
    last = stored("run")
    row = last["callbacks"]["History"]["rows"][-1]
    assert row["lr"] == pytest.approx(0.001 / 4) and row["train/weight_norm"] > 1 and row["train/box"] > 0
    assert "max_exp_avg_sq" in last["optimizer_states"][0]["state"][0]
    resuming = "train", "resume=run/checkpoints/last.ckpt", "trainer.max_epochs=3"
    assert "trust=[my_training]" in run_program(*resuming, code=1).stderr
    assert "Epoch 3" in run_program(*resuming, "trust=[my_training]").stdout


def test_a_reader_and_training_from_python():
    dataset = load("yolo", demo_root(), "train", "val", train_images=8, val_images=3)
    Path("survey").mkdir()
    for name, split in dataset.splits.items():
        rows = [["file", "x1", "y1", "x2", "y2", "name"]]
        for image in split:
            Path("survey", image.path.name).write_bytes(image.path.read_bytes())
            rows += [
                [image.path.name, *box, dataset.class_names[label]] for box, label in zip(*image.objects(), strict=True)
            ]
        with Path(f"survey/{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    command = [sys.executable, "my_study.py", *SMALL, "trainer.max_epochs=1", "output_dir=run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert (
        read_json("run/run.json")["data"]["train"] == 8 and "train/weight_norm" in Path("run/metrics.csv").read_text()
    )
    per_class = read_json("run/metrics.json")["coco"]["per_class"]
    assert sum(row["objects"] for row in per_class.values()) == len(dataset.splits["val"].labels)
