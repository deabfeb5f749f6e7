import copy
import csv
import math
from pathlib import Path

import pytest
import timm.optim
import torch

from lightning_det.building import build
from lightning_det.data.frames import Frames
from lightning_det.machine import AMPERE_GPU, CPU
from lightning_det.settings.training import ScheduleSettings
from lightning_det.training.callbacks import checkpoints
from lightning_det.training.clock import Length, seconds_of
from lightning_det.training.muon import Muon
from lightning_det.training.schedule import Schedule
from tests.probe import PROBE, TRUST, Crash, Probe, at_step, crash
from tests.support import FROM_TRAINED, TINY, assert_same_run, config_of, load, read_json, stored


def test_a_run_leaves_everything_it_promises(train):
    train("trainer.max_epochs=2", "output_dir=run", "plots=true", "score_test=true", "logger=tensorboard")
    plots = {
        "curves.png",
        "precision_recall.png",
        "confusion_matrix.png",
        "errors.png",
        "train_batch.jpg",
        "predictions.jpg",
        "worst_images.jpg",
    }
    assert {path.name for path in Path("run/plots").iterdir()} == plots
    assert "awning-tricycle" in train.printed and list(Path("run/tensorboard").glob("events*"))
    assert [row["epoch"] for row in csv.DictReader(Path("run/metrics.csv").read_text().splitlines())] == ["1", "2"]
    record = read_json("run/run.json")
    assert record["finished"] and record["versions"]["torch"] and len(record["data"]["fingerprint"]) == 16
    assert read_json("run/test/metrics.json")["images"] == 3


def test_a_runs_scores_are_those_of_eval(cli):
    data = "data=demo", "data.val_images=8", "precision=fp32", "plots=false"
    cli("train", *FROM_TRAINED, *data, "trainer.limit_train_batches=2", "output_dir=run")
    cli("eval", "checkpoint=run/checkpoints/best.ckpt", *data, "output_dir=again")
    ours, theirs = read_json("run/metrics.json"), read_json("again/metrics.json")
    for protocol in ("coco", "yolov5"):
        assert ours[protocol]["ap50"] == pytest.approx(theirs[protocol]["ap50"], abs=1e-4)
        assert ours[protocol]["ap50"] > 0.2


def test_one_accumulated_update_equals_the_summed_one(train):
    start = []
    at_step(0, lambda module: start.append(copy.deepcopy(module.detector)))
    seen = train(
        "trainer.max_epochs=1",
        "schedule.warmup_epochs=0",
        "schedule.warmup_steps=0",
        "schedule.nominal_batch=12",
        "output_dir=run",
    )
    detector = start[0]
    loss = build(config_of()["loss"])(detector)
    for images, targets in (step["batch"] for step in seen):
        (sum(loss(detector(images), targets).values()) * 4).backward()
    torch.nn.utils.clip_grad_norm_(detector.parameters(), 10)
    before, after = copy.deepcopy(detector.state_dict()), stored("run")["state_dict"]
    share = 1 - 0.9999 * (1 - math.exp(-1 / 2000))
    assert [step["updates"] for step in seen] == [0, 0, 1]
    for name, parameter in detector.named_parameters():
        step = -0.01 * (1 + 0.937) * (parameter.grad + 0.0005 * parameter.detach() * (parameter.ndim > 1))
        torch.testing.assert_close(after[f"detector.{name}"] - before[name], step, rtol=1e-3, atol=3e-7)
        torch.testing.assert_close(after[f"averaged.{name}"] - before[name], share * step, rtol=1e-3, atol=5e-7)


def test_warm_up_and_decay_are_the_papers(train):
    seen = train(
        "trainer.max_epochs=10",
        "schedule.warmup_steps=0",
        "schedule.warmup_epochs=2",
        "schedule.nominal_batch=8",
        "trainer.limit_val_batches=0",
    )
    first, middle, last = (seen[index]["groups"] for index in (0, 3, -1))
    assert (first["kernel"]["lr"], first["bias"]["lr"], first["kernel"]["momentum"]) == (0, 0.1, 0.8)
    assert [middle["kernel"]["lr"], middle["bias"]["lr"], middle["kernel"]["momentum"]] == pytest.approx(
        [0.004505, 0.054505, 0.8685]
    )
    assert [last["bias"]["lr"], last["kernel"]["momentum"]] == pytest.approx([0.00109, 0.937])
    assert [last[role]["weight_decay"] for role in ("kernel", "scale", "bias")] == [0.0005, 0, 0]
    assert seen[2]["updates"] == 3 and seen[-1]["updates"] - seen[-4]["updates"] == 2
    assert (
        Schedule(ScheduleSettings(warmup_epochs=3, warmup_steps=100), Length(10), 8).warmup_progress(50, 2, 0.9) == 0.5
    )


@pytest.mark.parametrize("limit", ["trainer.max_time=00:00:00:03", "trainer.max_steps=20"])
def test_the_schedule_fits_other_limits_and_ends_on_a_validation(limit, train):
    seen = train(
        "recipe=quick", "data.crop_size=32", "data.batch_size=4", "schedule.warmup_steps=0", limit, "output_dir=run"
    )
    clock = stored("run")["clock"]
    assert clock["steps"] == 20 if "steps" in limit else clock["seconds"] >= 3
    assert seen[0]["groups"]["kernel"]["lr"] == 0.005 and seen[0]["batch"][0].shape[2:] == (32, 32)
    if "steps" in limit:
        assert seen[-1]["groups"]["kernel"]["lr"] == pytest.approx(0.005 * 0.05 / 0.6)
    assert "val/ap" in stored("run")["callbacks"]["History"]["rows"][-1]


def test_time_limits_in_each_form():
    assert seconds_of("01:00:10:05") == 87_005 and seconds_of("00:10:00") == seconds_of({"minutes": 10}) == 600


def test_epochs_differ_and_a_seed_repeats_whatever_the_workers(train):
    def images(*overrides):
        return torch.cat(
            [step["batch"][0] for step in train("trainer.max_epochs=2", "trainer.limit_val_batches=0", *overrides)]
        )

    with_workers = images("data.workers=2")
    assert len(with_workers.flatten(1).unique(dim=0)) == 24
    assert torch.equal(with_workers, images("data.workers=0"))
    assert not (with_workers == images("seed=1")).flatten(1).all(1).any()


def test_mosaic_really_closes_with_live_workers_and_after_a_resume(train, scenes):
    whole = sorted(len(image.labels) for image in load("visdrone", scenes, "train").splits["train"])

    def unmixed(seen, epoch):
        return (
            sorted(
                count
                for step in seen
                if step["epoch"] == epoch
                for count in step["batch"][1].images.bincount(minlength=4).tolist()
            )
            == whole
        )

    options = (
        "trainer.max_epochs=4",
        "augment.close_mosaic=2",
        "augment.scale=0",
        "augment.translate=0",
        "data.workers=2",
    )
    at_step(9, crash)
    with pytest.raises(Crash):
        train(*options, "output_dir=run")
    assert [unmixed(Probe.seen, epoch) for epoch in range(3)] == [False, False, True]
    assert unmixed(train("resume=run/checkpoints/last.ckpt", TRUST), 3)


@pytest.mark.parametrize(
    "recipe", [["schedule.warmup_steps=4", "schedule.nominal_batch=8"], ["recipe=demo", "data.workers=1"]]
)
def test_two_epochs_a_kill_and_two_more_equal_four(recipe, train):
    train("trainer.max_epochs=4", *recipe, "output_dir=straight")
    at_step(7, crash)
    with pytest.raises(Crash):
        train("trainer.max_epochs=4", *recipe, "output_dir=broken")
    assert len(train("resume=broken/checkpoints/last.ckpt", TRUST)) == 6
    assert_same_run("straight", "broken")
    assert len(Path("broken/metrics.csv").read_text().splitlines()) == 5


def test_a_finished_run_can_be_lengthened_elsewhere(train):
    train("trainer.max_epochs=1", "output_dir=short")
    assert len(train("resume=short/checkpoints/last.ckpt", TRUST, "trainer.max_epochs=2", "output_dir=long")) == 3
    assert (stored("short")["clock"]["epochs"], stored("long")["clock"]["epochs"]) == (1, 2)
    assert train("resume=long/checkpoints/last.ckpt", TRUST) == []
    for overrides, reason in {
        (): "trust=",
        (TRUST, "model.scale=m"): "keeps its model.scale",
        (TRUST, "recipe=quick"): "weights=",
    }.items():
        train("resume=short/checkpoints/last.ckpt", *overrides, fails=True)
        assert reason in train.printed


def test_last_advances_while_the_score_falls(train, monkeypatch):
    monkeypatch.setattr(checkpoints, "fitness", lambda figures: -len(Probe.seen))
    train("trainer.max_epochs=4", "output_dir=run")
    assert (stored("run", "best")["clock"]["steps"], stored("run")["clock"]["steps"]) == (3, 12)


def test_a_full_disk_spares_the_last_good_checkpoint(train, monkeypatch):
    def half_written(content, file):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    at_step(4, lambda _: monkeypatch.setattr(torch, "save", half_written))
    train("trainer.max_epochs=3", "output_dir=run", fails=True)
    assert "No space left" in train.printed and stored("run")["clock"]["epochs"] == 1
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["best.ckpt", "last.ckpt"]


def test_a_nan_loss_stops_the_run_and_spares_the_best_checkpoint(train):
    at_step(4, lambda module: next(module.detector.parameters()).data.fill_(torch.nan))
    train("trainer.max_epochs=3", "output_dir=run", fails=True)
    assert "epoch 2: the loss became NaN" in train.printed
    assert stored("run", "best")["clock"]["steps"] == 3 and all(
        x.isfinite().all() for x in stored("run", "best")["state_dict"].values()
    )


def test_a_second_run_overwrites_nothing(train, cli, scenes):
    train("trainer.max_epochs=1", "output_dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    train("trainer.max_epochs=1", "output_dir=run", "seed=1", fails=True)
    assert "resume=run/checkpoints/last.ckpt" in train.printed
    assert "overwrite" in cli.refused(
        "eval", "checkpoint=run/checkpoints/best.ckpt", f"data.root={scenes}", "output_dir=run"
    )
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


@pytest.mark.parametrize("name", ["config.yaml", "plots/curves.png", "test/metrics.json", "run.json"])
def test_a_run_overwrites_no_file_of_the_users(name, train):
    (file := Path("mine", name)).parent.mkdir(parents=True)
    file.write_text("mine")
    train("trainer.max_epochs=1", "output_dir=mine", fails=True)
    assert file.read_text() == "mine" and "mine" in train.printed


def test_weights_of_another_class_count_load_where_they_match(train, cli):
    train("trainer.max_epochs=1", "output_dir=ten")
    start = []
    at_step(0, lambda module: start.append(copy.deepcopy(module.detector.state_dict())))
    printed = cli(
        "train",
        *TINY,
        "data=demo",
        "data.train_images=4",
        "data.val_images=2",
        PROBE,
        "trainer.max_epochs=1",
        "weights=ten/checkpoints/best.ckpt",
    )
    outputs = [f"head.outputs.{level}.conv.{name}" for level in range(2) for name in ("weight", "bias")]
    assert "The head's classes start so: car from car, truck from truck." in printed
    source = stored("ten", "best")["state_dict"]
    assert all(
        torch.equal(value, source[f"averaged.{name}"]) for name, value in start[0].items() if name not in outputs
    )


def test_weights_of_other_classes_leave_the_head_as_initialised_and_say_so(cli, scenes):
    words = "train", *FROM_TRAINED, "data=auto", f"data.root={scenes}"
    printed = cli(*words, "data.classes=[pedestrian,people]", "data.image_size=64")
    outputs = [f"head.outputs.{level}.conv.{name}" for level in range(2) for name in ("weight", "bias")]
    assert f"Left as initialised: {', '.join(outputs)}\n" in printed and "Keeping the anchors" not in printed


def test_the_backbone_can_learn_more_slowly(train):
    train("trainer.max_epochs=1", "optimizer.name=adamw", "optimizer.backbone_lr_factor=0.1", "output_dir=run")
    assert [group["peak_lr"] for group in stored("run")["optimizer_states"][0]["param_groups"]] == pytest.approx(
        [0.01, 0.001] * 3
    )


def test_bf16_training_runs_with_deformable_convolutions(train):
    train(
        "trainer.max_epochs=1",
        "trainer.limit_train_batches=1",
        "precision=bf16",
        "model.dyhead.blocks=1",
        "output_dir=run",
    )
    assert read_json("run/run.json")["precision"] == "bf16-mixed"


@pytest.mark.parametrize("machine", [CPU, AMPERE_GPU])
def test_muon_moves_as_timms_does(machine, pretend):
    """A GPU pads all of these into one batch."""
    pretend(machine)
    shapes = (16, 8, 3, 3), (16, 8, 3, 3), (72, 16, 1, 1), (24, 40, 1, 1), (20, 50)
    ours, theirs = ([torch.zeros(shape) for shape in shapes] for _ in range(2))
    ours[0] = ours[0].contiguous(memory_format=torch.channels_last)
    optimizers = (
        Muon(ours, 0.01, 0.95),
        timm.optim.Muon(
            theirs, 0.01, momentum=0.95, nesterov=True, ns_coefficients="original", adjust_lr_fn="match_rms_adamw"
        ),
    )
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn(own.shape)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other in zip(ours, theirs, strict=True):
        assert (own - other).norm() < 0.05 * other.norm()


def test_compile_reaches_the_detector(train, monkeypatch):
    """Through torch's tracing, without the minutes that generating kernels takes."""
    graphs, real = [], torch.compile

    def note(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda function: real(function, backend=note))
    assert len(train("trainer.max_epochs=1", "compile=true", "output_dir=run")) == 3
    assert len(graphs) == 1 and "_orig_mod" not in str(stored("run")["state_dict"].keys())


def test_nearby_partners_decode_each_frame_once(train, monkeypatch):
    decoded, decode = [], Frames._decode
    monkeypatch.setattr(Frames, "_decode", lambda self, index: decoded.append(index) or decode(self, index))
    train("trainer.max_epochs=2", "data.cache=false", "augment.nearby_partners=true")
    assert sorted(decoded) == list(range(12))


def test_imagenet_weights_load_quietly_and_only_if_the_starting_weights_lack_them(cli, scenes, monkeypatch, caplog):
    name, create, fetched = "mobilenetv3_large_100", timm.create_model, []
    torch.save(create(name).state_dict(), "imagenet.pth")

    def from_the_file(name, pretrained, **options):
        fetched.extend([name] * pretrained)
        return create(name, pretrained, pretrained_cfg_overlay={"file": "imagenet.pth"}, **options)

    monkeypatch.setattr(timm, "create_model", from_the_file)
    small = "data.image_size=64", "data.crop_size=64", "data.batch_size=2", "spot_checks.count=0", "plots=false"
    words = "train", "+experiment=aerial_pretrained", f"data.root={scenes}", "trainer.max_steps=1", *small
    assert "Unexpected keys" not in cli(*words, "output_dir=first") + caplog.text
    assert len(fetched) == 1
    cli(*words, "weights=first/checkpoints/last.ckpt")
    assert len(fetched) == 1
    cli(*words, "weights=first/checkpoints/last.ckpt", "model.levels=[3,4,5]")
    assert len(fetched) == 2
    timm.create_model(name, True, features_only=True)
    assert "Unexpected keys" in caplog.text
