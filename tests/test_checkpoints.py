import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_det import Predictor
from lightning_det.checkpoint import load_checkpoint, load_content
from lightning_det.errors import UserError
from tests.support import STORED_RUN, TRAINED, read_json, stored


def altered(change):
    content = torch.load(TRAINED, weights_only=True)
    change(content)
    torch.save(content, "altered.ckpt")
    return "altered.ckpt"


def test_a_version_1_run_still_scores_reports_and_resumes(cli):
    shutil.copytree(STORED_RUN, "run")
    assert stored("run")["format_version"] == 1
    cli("eval", f"checkpoint={TRAINED}", "data=demo", "output_dir=out", "plots=false", "precision=fp32")
    assert read_json("out/metrics.json")["coco"]["ap50"] == pytest.approx(
        read_json("run/metrics.json")["coco"]["ap50"], abs=0.005
    )
    assert read_json("out/metrics.json")["coco"]["ap50"] > 0.8
    assert "demo" in cli("report", "runs=run", "latency=false")
    epochs = stored("run")["clock"]["epochs"]
    cli(
        "train",
        "resume=run/checkpoints/last.ckpt",
        f"trainer.max_epochs={epochs + 1}",
        "data.train_images=8",
        "plots=false",
    )
    assert stored("run")["clock"]["epochs"] == epochs + 1 and read_json("run/metrics.json")["coco"]["ap50"] > 0.8


def test_a_version_1_run_that_stopped_within_an_epoch_resumes_there(cli):
    def stop_after_three_batches(content):
        content["clock"] |= {"batches": 3, "steps": content["clock"]["steps"] + 3}
        content["callbacks"]["RunKeeper"]["sums"] = {"box": 300.0, "objectness": 0.0, "class": 0.0}
        content["config"]["data"]["imagesize"] = 1280
        batches = content["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        batches |= {"current": dict.fromkeys(batches["current"], 3), "is_last_batch": False}
        content["loops"]["fit_loop"]["epoch_progress"]["current"]["started"] += 1

    words = "trainer.max_epochs=6", "data.train_images=32", "data.val_images=2", "output_dir=run"
    cli("train", f"resume={altered(stop_after_three_batches)}", *words)
    rows = stored("run")["callbacks"]["History"]["rows"]
    assert (len(rows), rows[-1]["step"] - rows[-2]["step"]) == (6, 4)
    assert rows[-1]["train/box"] == pytest.approx(300 / 4, abs=0.1)


def test_a_version_2_run_still_scores_reports_and_resumes(cli):
    shutil.copytree(STORED_RUN.with_name("run_v2"), "run")
    assert stored("run")["format_version"] == read_json("run/run.json")["format_version"] == 2
    expected = read_json("run/metrics.json")["coco"]["ap50"]
    cli("eval", "checkpoint=run/checkpoints/last.ckpt", "data=demo", "output_dir=out", "plots=false", "precision=fp32")
    assert read_json("out/metrics.json")["coco"]["ap50"] == pytest.approx(expected, abs=0.005) and expected > 0.3
    assert "aerial_n" in cli("report", "runs=run", "latency=false")
    steps = stored("run")["clock"]["steps"]
    cli("train", "resume=run/checkpoints/last.ckpt", f"trainer.max_steps={steps + 2}")
    assert stored("run")["clock"]["steps"] == steps + 2 and read_json("run/metrics.json")["coco"]["ap50"] > 0.3


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(UserError, match=r"altered\.ckpt has format version 3"):
        load_checkpoint(altered(lambda content: content.update(format_version=3)))


@pytest.mark.parametrize(
    "target", ["os.system", "lightning_det.models.detector.copy.copy", "lightning_det.models.__getattribute__"]
)
def test_a_config_that_names_other_code_is_refused(target):
    with pytest.raises(UserError):
        Predictor.load(
            altered(lambda content: content["model"].update(context={"_target_": target, "command": "touch ran"}))
        )
    assert not Path("ran").exists()


def test_resuming_checks_the_whole_config(cli):
    path = altered(
        lambda content: content["config"]["trainer"].update(
            callbacks=[{"_target_": "os.system", "command": "touch ran"}]
        )
    )
    assert "os.system" in cli.refused("train", f"resume={path}") and not Path("ran").exists()


def test_a_pickle_that_calls_out_is_refused():
    class Call:
        def __reduce__(self):
            return os.system, ("touch ran",)

    with pytest.raises(UserError, match="Nothing in it was run"):
        load_checkpoint(altered(lambda content: content.update(extra=Call())))
    assert not Path("ran").exists()


@pytest.mark.parametrize("content", [b"", b"not a checkpoint", "cut short", {"weights": 1}, [1]])
def test_other_files_get_a_message(content, cli):
    if isinstance(content, bytes | str):
        Path("file.ckpt").write_bytes(content if isinstance(content, bytes) else TRAINED.read_bytes()[:9000])
    else:
        torch.save(content, "file.ckpt")
    assert "file.ckpt" in cli.refused("predict", "checkpoint=file.ckpt", "source=.")


def test_the_numpy_values_in_upstreams_unstripped_files_do_not_stop_the_loading():
    torch.save({"best_fitness": np.array([0.3]), "lr": np.float64(0.1), "project": Path("runs"), "epoch": 7}, "last.pt")
    assert load_content(Path("last.pt"))["epoch"] == 7


def test_loading_never_fetches_pretrained_weights():
    backbone = {
        "_target_": "lightning_det.models.TimmBackbone",
        "_partial_": True,
        "name": "resnet18",
        "pretrained": True,
    }
    assert (
        load_checkpoint(altered(lambda content: content["model"].update(backbone=backbone))).model["backbone"][
            "pretrained"
        ]
        is False
    )


def test_other_classes_are_an_error_that_names_both(cli, scenes):
    message = cli.refused("eval", f"checkpoint={TRAINED}", f"data.root={scenes}")
    assert "'person'" in message and "'awning-tricycle'" in message
