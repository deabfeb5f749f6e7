import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from lightning_det.cli.help import COMMANDS
from lightning_det.cli.main import main
from lightning_det.configuration.arguments import Arguments
from lightning_det.models import Detector
from tests.support import REPOSITORY, TINY, TRAINED, add_visdrone_image, config_of, read_json


def test_help_has_options_and_an_example_and_imports_nothing_heavy():
    code = (
        "import sys; from lightning_det.cli.main import *; [main([c, '--help']) for c in COMMANDS]; "
        "print({'torch', 'numpy', 'hydra'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.count("Example: ") == len(COMMANDS) and "image_size" in printed and printed.endswith("set()\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train +experiment=smt_yolo5", "Did you mean 'smt_yolov5'"),
        ("train +experimnt=demo", "Did you mean 'experiment'"),
        ("train -m +sweep=dyhead", "dyhead_count"),
        ("train data.batchsize=4", "Did you mean 'data.batch_size'"),
        ("train +data.batchsize=4", "Did you mean 'data.batch_size'"),
        ("train lr=0.1", "Did you mean 'optimizer.lr'"),
        ("train trainer.max_epoch=4", "Did you mean 'max_epochs'"),
        ("info model.dyhead.block=4", "Did you mean 'blocks'"),
        ("info model.scale=q", "n, s, m, l"),
        ("train data.image_size=650", "Try 640"),
        ("train data.image_size=big", "whole number"),
        ("train data=demo trainer.max_time=10", "DD:HH:MM:SS"),
        ("train data=demo data.batch_size=0", "at least 1"),
        ("train data=demo optimizer.lr=fast", "optimizer.lr"),
        ("train data=demo precision=int8", "auto, fp32"),
        ("train seed=0,1", "-m"),
        ("train data.root=nowhere", "does not exist"),
        ("train data=yolo", "needs data.root"),
        ("train --epochs 3", "key=value"),
        ("train resume=nowhere.ckpt", "not a file"),
        ("eval data=demo", "checkpoint=FILE or results="),
        ("predict source=.", "checkpoint= is needed"),
        (f"predict checkpoint={TRAINED} source=*.png", "matches no file"),
        (f"predict checkpoint={TRAINED} source=. confidence=25", "from 0 to 1"),
        (f"predict checkpoint={TRAINED} source=. classes=[cars]", "Did you mean 'car'"),
        (f"predict checkpoint={TRAINED} source=. tiling=on tiling.overlap=5000", "tiling.overlap"),
        (f"export checkpoint={TRAINED} format=onx", "Did you mean 'onnx'"),
        ("report runs=.", "no finished run"),
        ("dashboard entity=team", "wandb login"),
    ],
)
def test_a_mistake_gets_one_clear_message(words, message, cli):
    assert message in cli.refused(*words.split())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_is_not_there(cli):
    assert "finds none" in cli.refused("train", "data=demo", "trainer.accelerator=gpu")
    assert "is not there" in cli.refused("predict", f"checkpoint={TRAINED}", "source=.", "device=cuda")


def test_a_missing_extra_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in cli.refused("export", f"checkpoint={TRAINED}")


def test_running_out_of_memory_says_what_to_lower(cli, scenes, monkeypatch):
    forward = Detector.forward
    monkeypatch.setattr(
        Detector,
        "forward",
        lambda self, images: torch.empty(2**60, dtype=torch.uint8) if self.training else forward(self, images),
    )
    assert "data.batch_size" in cli.refused("train", *TINY, f"data.root={scenes}")


@pytest.mark.parametrize("path", ["my data/é (1)", "a=b,c", "it's", "C:\\data\\", "${HOME}", "2024", "[x] y"])
def test_paths_need_no_hydra_quoting(path):
    assert config_of(f"data.root={path}")["data"]["root"] == path


def test_a_checkouts_folders_are_not_config_groups():
    """Or `report runs=DIR` would fail wherever a runs/ folder exists."""
    assert str(REPOSITORY) not in Arguments.parse([]).config_folders


def test_cfg_prints_the_settings(capsys):
    with pytest.raises(SystemExit):
        main(["train", "experiment=yolov5n", "trainer.limit_train_batches=2", "--cfg", "job"])
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["model"]["width"], config["trainer"]["limit_train_batches"]) == (0.25, 2)


def test_inspect_counts_finds_leaks_and_advises(cli, tmp_path):
    frame = np.zeros((1500, 2000, 3), np.uint8)
    add_visdrone_image(
        tmp_path, "train", "a.jpg", frame, "10,10,5,5,1,1,0,0\n50,50,20,20,1,4,0,0\n611,158,4,0,1,4,0,0\n"
    )
    add_visdrone_image(tmp_path, "val", "copy.jpg", frame, "50,50,20,20,1,4,0,0\n")
    add_visdrone_image(tmp_path, "val", "other.jpg", frame + 9, "")
    printed = cli("inspect", f"data.root={tmp_path}", "output_dir=out")
    summary = read_json("out/dataset.json")
    train = summary["splits"]["train"]
    assert (train["boxes"], train["classes"]["car"], train["too_small"], train["object_size"]["max"]) == (2, 1, 1, 6.4)
    assert [[Path(item["file"]).name for item in group] for group in summary["identical_images"]] == [
        ["a.jpg", "copy.jpg"]
    ]
    assert (
        "a.txt, line 3" in printed
        and "P2" in printed
        and "tiling=on" in printed
        and summary["anchor_recall"]["pinned"] == 1
    )
    assert {path.name for path in Path("out/plots").iterdir()} == {"statistics.png", "samples.jpg"}
    assert "enlarged 4.0 times" in cli(
        "inspect", "data=demo", "data.image_size=512", "data.train_images=9", "output_dir=out"
    )


def test_garbage_is_still_collected_after_the_libraries_have_loaded():
    script = """
import gc, weakref
from lightning_det.cli.startup import loading_libraries
with loading_libraries():
    assert not gc.isenabled()
    import json
class Cycle: pass
cycle = Cycle()
cycle.itself, alive = cycle, weakref.ref(cycle)
del cycle
others = [[] for _ in range(50_000)]
print(alive())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "None\n"
