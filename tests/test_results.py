"""Ways in which a run could give a wrong result without a word."""

import csv
import shutil
import sys
from pathlib import Path

import pytest
import torch

from lightning_det import provenance
from lightning_det.checkpoint import RAW, Checkpoint
from lightning_det.machine import AMPERE_GPU
from lightning_det.planning import describe, with_anchors
from lightning_det.sweeping import jobs
from lightning_det.training.starting_weights import load_starting_weights
from tests.probe import TRUST
from tests.support import TINY, detector_of, disturb, read_json, run_program, settings_of, stored
from tests.test_sweeps import report_rows, states

pytestmark = pytest.mark.usefixtures("own_cache")
BLOCK = """
from torch import nn
from {helper} import gain

class Scale(nn.Module):
    def __init__(self, channels):
        super().__init__()

    def forward(self, x):
        return x * gain()
"""


@pytest.fixture
def block(monkeypatch, tmp_path):
    """A user's block that takes a number from another file. Gives the override, and a function that edits that file."""
    name = f"block_{tmp_path.name}"
    monkeypatch.syspath_prepend(tmp_path)
    Path(f"{name}.py").write_text(BLOCK.format(helper=f"{name}_helper"))

    def edit(gain, comment=""):
        Path(f"{name}_helper.py").write_text(f"import math\ndef gain():\n    return {gain}  # {comment}\n")

    edit(1)
    return f"+model.after_neck={{_target_:{name}.Scale,_partial_:true}}", edit


@pytest.fixture
def package_copy(monkeypatch, tmp_path):
    shutil.copytree(provenance.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(provenance, "PACKAGE", tmp_path / "package")
    return tmp_path / "package"


def append(file, text):
    file.write_text(f"{file.read_text('utf-8')}\n{text}\n", "utf-8")


def test_a_sweep_retrains_when_code_changes_and_a_dry_run_says_so(cli, short, block, package_copy):
    override, edit = block
    words = "train", "-m", *TINY, *short, override, "output_dir=out"

    def plan(*more):
        return cli(*words, *more, "dry_run=true").strip().rpartition(" -> ")[2]

    assert plan() == "train (new)" and states(cli(*words)) == ["train"]
    edit(1, "only a comment")
    append(package_copy / "models/detector.py", "# Only a comment.")
    append(package_copy / "reports/tables.py", "WIDTH = 3")
    assert (plan(), plan("output_dir=other"), plan("seed=1")) == ("finished", "reuse", "train (new)")
    for file in ("ops/iou.py", "data/samples.py", "training/schedule.py"):
        original = (package_copy / file).read_bytes()
        append(package_copy / file, "EPS = 0.1")
        assert plan() == plan("output_dir=other") == "train (the code of lightning-det changed)"
        (package_copy / file).write_bytes(original)
    edit(2)
    assert plan().startswith("train (the code of block_") and states(cli(*words)) == ["train"]
    assert len(list(Path("out").glob("*/run.json"))) == 2 and len(report_rows("out")) == 1


def test_code_is_followed_through_packages_and_relative_imports(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    files = {
        "lab/__init__.py": "",
        "lab/blocks.py": "import torch, yaml\nfrom . import parts\nif False:\n    import absent",
        "lab/parts.py": "def f():\n    'Doc.'\n    from .deep.gains import GAIN",
        "lab/deep/gains.py": "GAIN = 1",
        "lab/unused.py": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    expected = {tmp_path / name for name in files if "unused" not in name}
    assert provenance._own_files("lab.blocks") == expected


def test_retrain_keeps_the_earlier_run_and_a_rerun_keeps_the_other_seeds(cli, short):
    words = "train", "-m", *TINY, *short, "output_dir=out"
    cli(*words, "seed=0,1")
    assert states(cli(*words, "seed=0")) == ["finished"] and report_rows("out")[0]["seeds"] == "2"
    assert states(cli(*words, "seed=0", "retrain=true")) == ["train"] and report_rows("out")[0]["seeds"] == "2"
    assert len(list(Path("out").glob("*seed0*/metrics.json"))) == 2


def test_only_a_time_limited_run_is_tied_to_its_hardware(cli, scenes, monkeypatch):
    words = "train", "-m", *TINY, f"data.root={scenes}", "trainer.max_epochs=1", "trainer.max_time=null,'00:00:10:00'"
    cli(*words)
    monkeypatch.setattr(jobs, "machine_for_accelerator", lambda *_: AMPERE_GPU)
    plans = [line.rpartition(" -> ")[2] for line in cli(*words, "dry_run=true").splitlines()]
    assert plans == ["finished", "train (the hardware changed)"]


def test_a_report_keeps_the_runs_of_an_edited_block_apart(train, cli, block):
    override, edit = block
    train("trainer.max_epochs=1", override, "name=v1", "output_dir=runs/a")
    edit(2)
    train("trainer.max_epochs=1", override, "name=v2", "output_dir=runs/b")
    train("trainer.max_epochs=1", override, "name=v2", "seed=1", "output_dir=runs/c")
    cli("report", "runs=runs", "latency=false", "output_dir=report")
    assert [(row["name"], row["seeds"]) for row in report_rows("report")] == [("v1", "1"), ("v2", "2")]


@pytest.mark.parametrize("length", ["trainer.max_epochs={}", "trainer.max_steps={}"])
def test_a_lengthened_run_goes_on_as_the_longer_one_would(length, train):
    unit = 1 if "epochs" in length else 3
    options = "augment.close_mosaic=1", "schedule.warmup_steps=0", "schedule.warmup_epochs=0"
    options += ("schedule.nominal_batch=null", "trainer.limit_val_batches=0")
    straight = train(*options, length.format(6 * unit))
    train(*options, length.format(2 * unit), "output_dir=run")
    longer = train("resume=run/checkpoints/last.ckpt", TRUST, length.format(6 * unit))
    for ours, expected in zip(longer, straight[6:], strict=True):
        assert ours["groups"]["kernel"]["lr"] == expected["groups"]["kernel"]["lr"]
        assert torch.equal(ours["batch"][0], expected["batch"][0])


def test_a_run_that_ended_within_an_epoch_is_lengthened_by_whole_ones(train):
    train("trainer.max_steps=2", "schedule.nominal_batch=null", "output_dir=run")
    assert len(train("resume=run/checkpoints/last.ckpt", TRUST, "trainer.max_steps=8")) == 6
    assert [row["step"] for row in stored("run")["callbacks"]["History"]["rows"]] == [2, 5, 8]


def test_a_run_that_used_its_time_trains_no_more(train):
    train("trainer.max_time=00:00:00:01", "output_dir=run")
    assert train("resume=run/checkpoints/last.ckpt", TRUST) == []


HEADS = ["+experiment=yolov5n", "+experiment=yolov7", "+experiment=dms_yolov5", "+experiment=yolov8n"]


def started_from(experiment, theirs, ours):
    words = experiment, "model.width=0.125"
    source, target = disturb(detector_of(*words, classes=len(theirs))), detector_of(*words, classes=len(ours)).eval()
    weights = {RAW + name: value for name, value in source.state_dict().items()}
    settings = settings_of(*words)
    load_starting_weights(target, Checkpoint(with_anchors(settings, None), describe(settings, theirs), weights), ours)
    images = torch.rand(1, 3, 64, 64)
    return source(images), target(images)


@pytest.mark.parametrize("experiment", HEADS)
@pytest.mark.parametrize(
    ("ours", "labels"), [(["van", "bus", "Car"], [2, 1, 0]), (["van", "car"], [2, 0]), (["x", "y", "z"], [0, 1, 2])]
)
def test_starting_weights_match_classes_by_name(experiment, ours, labels):
    source, target = started_from(experiment, ["car", "bus", "van"], ours)
    torch.testing.assert_close(target.scores(), source.scores()[..., labels])
    torch.testing.assert_close(target.boxes, source.boxes)


def test_a_shared_class_starts_from_its_row_while_boxes_start_anew():
    source, target = started_from(HEADS[0], ["car", "bus", "van"], ["tent", "bus"])
    torch.testing.assert_close(target.class_logits[..., 1], source.class_logits[..., 1])
    assert not torch.allclose(target.boxes, source.boxes)


def test_a_run_is_scored_on_all_of_val_whatever_its_validations_saw(train):
    train("trainer.max_epochs=1", "trainer.limit_val_batches=1", "output_dir=run")
    assert stored("run")["callbacks"]["History"]["rows"][0]["val/images"] == 4
    assert read_json("run/metrics.json")["images"] == read_json("run/run.json")["data"]["val"] == 5


def test_a_run_without_validation_has_its_latest_weights_as_the_best(train):
    train("trainer.max_epochs=1", "trainer.limit_val_batches=0", "output_dir=run")
    train("resume=run/checkpoints/last.ckpt", TRUST, "trainer.max_epochs=2")
    assert stored("run", "best")["clock"]["epochs"] == 2 and not Path("run/metrics.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp_spawn"] if sys.platform == "win32" else ["ddp_spawn", "ddp_fork"])
def test_spawned_and_forked_ranks_leave_a_whole_run(strategy, scenes):
    words = "train", *TINY, f"data.root={scenes}", f"trainer.strategy={strategy}", "trainer.devices=2"
    words += ("trainer.accelerator=cpu", "trainer.max_epochs=2")
    run_program(*words, "plots=true", "output_dir=run")
    rows = list(csv.DictReader(Path("run/metrics.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2"] and Path("run/plots/curves.png").exists()
    assert (read_json("run/run.json")["steps"], read_json("run/metrics.json")["images"]) == (4, 5)
    printed = run_program(*words, "optimizer.lr=1e30", "trainer.gradient_clip_val=0", code=1).stderr
    assert "Error: Training stopped" in printed


@pytest.mark.slow
def test_two_ranks_make_the_update_of_one_with_both_batches(scenes):
    """One rank accumulates the two images that two ranks take one each of. SGD's first momentum is the gradient."""
    words = ["train", *TINY, "trainer.accelerator=cpu", "trainer.max_steps=1", "trainer.gradient_clip_val=0"]
    words += [f"data.root={scenes}", "schedule.warmup_epochs=0", "schedule.warmup_steps=0", "data.batch_size=1"]
    words += ["schedule.nominal_batch=2", "trainer.limit_val_batches=0", "optimizer.lr=0.1"]
    run_program(*words, "output_dir=one")
    run_program(*words, "trainer.devices=2", "output_dir=two")
    one, two = (stored(name)["optimizer_states"][0]["state"] for name in ("one", "two"))
    gradients = [torch.cat([state[key]["momentum_buffer"].flatten() for key in sorted(state)]) for state in (one, two)]
    assert gradients[0].norm() > 1 and (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()
