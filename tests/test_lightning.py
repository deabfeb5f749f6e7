"""The project as an ordinary Lightning one: stock callbacks and loggers, open lists, and use from Python."""

import copy
import csv
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, LambdaCallback, ModelCheckpoint

import lightning_det
from lightning_det.errors import UserError
from lightning_det.losses import AnchorLoss, Matches
from lightning_det.training import callbacks as own
from lightning_det.training.assembling import Assembly
from lightning_det.training.module import DetectionModule
from lightning_det.training.settling import settle
from lightning_det.training.trainer import TrainerPlan
from tests.probe import TRUST, Probe, at_step
from tests.support import FROM_TRAINED, TINY, read_json, settings_of, stored

HERE = "tests.test_lightning"
TRUST_HERE = f"trust=[tests.probe,{HERE}]"
NO_WARMUP = "schedule.warmup_epochs=0", "schedule.warmup_steps=0", "schedule.nominal_batch=null"


def logged(folder, key):
    rows = csv.DictReader(Path(folder, "logs/version_0/metrics.csv").read_text().splitlines())
    return [float(row[key]) for row in rows if row[key]]


def rates(seen):
    return [step["groups"]["kernel"]["lr"] for step in seen]


def fit(scenes, *overrides, callbacks=()):
    Probe.seen, Probe.act = [], None
    return lightning_det.train(*TINY, f"data.root={scenes}", *overrides, callbacks=[*callbacks, Probe()])


def test_train_from_python_gives_the_run_and_evaluate_its_figures():
    data = "data=demo", "data.val_images=8", "precision=fp32", "plots=false"
    run = lightning_det.train(*FROM_TRAINED, *data, "trainer.limit_train_batches=2")
    assert run.best == run.folder / "checkpoints/best.ckpt" and run.metrics == read_json(run.folder / "metrics.json")
    figures = lightning_det.evaluate(f"checkpoint={run.best}", *data)
    assert figures["coco"]["ap50"] == pytest.approx(run.metrics["coco"]["ap50"], abs=1e-4)
    assert figures["coco"]["ap50"] > 0.2
    for words, reason in {("-m", "seed=0,1"): "one run", ("dry_run=true",): "command line"}.items():
        with pytest.raises(UserError, match=reason):
            lightning_det.train(*words)


HOST = """
import logging, signal, sys, warnings
import albumentations, cv2, hydra, lightning, PIL.Image, torch
from hydra.core.global_hydra import GlobalHydra
import lightning_det
from lightning_det import host

def state():
    ours = logging.getLogger("lightning_det")
    loggers = [(list(log.handlers), log.level, log.propagate) for log in (logging.getLogger(), ours)]
    ignored = [item for item in warnings.filters if "worker" in str(item) or item[:2] == ("ignore", None)]
    threads = torch.get_num_threads(), cv2.getNumThreads()
    hosts = GlobalHydra.instance().hydra, host.keep_freed_memory.cache_info().currsize
    return loggers, ignored, threads, PIL.Image.MAX_IMAGE_PIXELS, signal.getsignal(signal.SIGTERM), hosts

import lightning_det.training.run, lightning_det.evaluating
torch.set_num_threads(3)
cv2.setNumThreads(3)
hydra.initialize(config_path=None, version_base=None)
before = state()
run = lightning_det.train(*sys.argv[2:], sys.argv[1], "trainer.max_epochs=1", "plots=true")
lightning_det.evaluate(f"checkpoint={run.best}", sys.argv[1])
assert state() == before, (state(), before)
assert before[3] == 1024 * 1024 * 1024 // 4 // 3
"""


@pytest.mark.slow
def test_the_library_leaves_its_host_alone(scenes):
    result = subprocess.run([sys.executable, "-c", HOST, f"data.root={scenes}", *TINY], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_stock_callbacks_work_through_their_group(train):
    seen = train(
        "trainer.max_epochs=9",
        "callbacks=[checkpoint,lr_monitor,early_stopping]",
        "callbacks.early_stopping.patience=2",
        "callbacks.early_stopping.min_delta=1.0",
        "trainer.log_every_n_steps=1",
        "schedule.nominal_batch=null",
        "output_dir=run",
    )
    assert len(seen) == 9 and read_json("run/run.json")["finished"]
    assert logged("run", "lr-SGD/kernel") == pytest.approx(rates(seen))
    assert logged("run", "lr") == pytest.approx(rates(seen))
    files = sorted(Path("run/logs").rglob("*.ckpt"))
    assert len(files) == 3 and lightning_det.Predictor.load(files[0]).class_names[3] == "car"


@pytest.mark.parametrize(
    "moment", [{}, {"save_on_train_epoch_end": False}, {"every_n_train_steps": 3}, {"every_n_train_steps": 2}]
)
def test_a_stock_checkpoint_resumes_to_the_same_weights(moment, scenes, cli):
    saving = ModelCheckpoint("stock", "{step}", save_top_k=-1, **moment)
    fit(scenes, "trainer.max_epochs=3", "schedule.nominal_batch=null", "output_dir=straight", callbacks=[saving])
    cli("train", f"resume={sorted(Path('stock').iterdir())[0]}", "output_dir=resumed")
    torch.testing.assert_close(stored("resumed")["state_dict"], stored("straight")["state_dict"], rtol=0, atol=0)
    assert [row["step"] for row in stored("resumed")["callbacks"]["History"]["rows"]] == [3, 6, 9]


def test_a_stored_callback_that_names_a_path_needs_trust(cli, scenes):
    words = "train", *TINY, f"data.root={scenes}", "trainer.max_epochs=1", "callbacks=checkpoint"
    cli(*words, "output_dir=plain")
    cli("train", "resume=plain/checkpoints/last.ckpt", "trainer.max_epochs=2")
    cli(*words, "+callbacks.checkpoint.dirpath=elsewhere", "output_dir=named")
    assert "trust=[lightning.pytorch.callbacks]" in cli.refused("train", "resume=named/checkpoints/last.ckpt")


class Halving(lightning.Callback):
    def on_train_start(self, trainer, module):
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(trainer.optimizers[0], 0.5)

    def on_train_epoch_end(self, trainer, module):
        self.scheduler.step()


class WithScheduler(DetectionModule):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.detector.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def test_a_scheduler_of_ones_own_is_not_overwritten(scenes):
    fit(scenes, "trainer.max_epochs=3", callbacks=[Halving()])
    assert rates(Probe.seen)[::3] == pytest.approx([0.01, 0.005, 0.0025])

    def set_rate(trainer, module):
        if trainer.current_epoch == 1:
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = 0.123

    fit(scenes, "trainer.max_epochs=3", callbacks=[LambdaCallback(on_train_epoch_start=set_rate)])
    assert rates(Probe.seen)[2] < 0.001 and rates(Probe.seen)[3:] == [0.123] * 6
    run = lightning_det.train(*TINY, f"data.root={scenes}", "trainer.max_epochs=3", f"module={HERE}.WithScheduler")
    assert stored(run.folder)["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.00125)


def test_a_callback_can_set_the_accumulation(scenes):
    fit(
        scenes, "trainer.max_epochs=2", "schedule.nominal_batch=null", callbacks=[GradientAccumulationScheduler({0: 3})]
    )
    assert [step["updates"] for step in Probe.seen] == [0, 0, 1, 1, 1, 2]


def test_a_logger_and_a_progress_bar_of_lightnings_own(train, tmp_path):
    Path("mine/logger").mkdir(parents=True)
    Path("mine/logger/own.yaml").write_text("_target_: lightning.pytorch.loggers.CSVLogger\nsave_dir: elsewhere\n")
    bar = "callbacks=[{_target_:lightning.pytorch.callbacks.TQDMProgressBar}]"
    train("trainer.max_epochs=1", "logger=own", "--config-dir", "mine", bar)
    assert "val/ap50" in next(Path("elsewhere").rglob("metrics.csv")).read_text()
    assert "Epoch 0" in train.printed and "Epoch 1:" not in train.printed


def test_a_quick_runs_curves_have_many_points_and_spot_checks_change_nothing():
    words = *FROM_TRAINED, "recipe=quick", "data.crop_size=64", "data.batch_size=4", "data.train_images=32"
    words += ("data.val_images=8", "trainer.max_steps=30", "trainer.max_time=null", "spot_checks.images=4")
    run, without = lightning_det.train(*words, "plots=true"), lightning_det.train(*words, "spot_checks.count=0")
    assert len(logged(run.folder, "train/box")) == 3 and (run.folder / "plots/curves.png").exists()
    scores = logged(run.folder, "val_subset/ap50")
    assert len(scores) == 4 and scores[0] > 0.1
    torch.testing.assert_close(stored(run.folder)["state_dict"], stored(without.folder)["state_dict"], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "file"),
    [
        (lambda: own.History(Path("history.csv")), "history.csv"),
        (lambda: own.RunCheckpoints(Path("kept")), "kept/checkpoints/best.ckpt"),
        (lambda: own.FirstBatchPicture(Path("batch.jpg")), "batch.jpg"),
        (lambda: own.GracefulStop(Path("stopped.ckpt"), "again"), None),
        (lambda: own.SpotChecks(1, 2), None),
        (own.DivergenceGuard, None),
    ],
)
def test_the_module_and_each_callback_work_in_a_plain_trainer(make, file, scenes):
    settings = settings_of(*TINY, f"data.root={scenes}", "trainer.max_epochs=2")
    module, data = Assembly(settings, TrainerPlan.of(settings)).modules(*settle(settings))
    trainer = lightning.Trainer(max_epochs=-1, callbacks=[make()], accelerator="cpu", enable_progress_bar=False)
    trainer.fit(module, datamodule=data)
    assert module.clock.epochs == 2 and {"train/loss", "val/ap50"} <= trainer.callback_metrics.keys()
    assert file is None or Path(file).exists()


def test_cosine_decay_is_torchs(train):
    seen = train("trainer.max_steps=8", "schedule.decay=cosine", *NO_WARMUP)
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.01)
    scheduler, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, 0.0001), []
    for _ in range(8):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert rates(seen) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("torch.optim.RAdam", {"betas": (0.937, 0.999)}),
        ("torch.optim.RMSprop", {"momentum": 0.937}),
        ("timm.optim.Lion", {"betas": (0.937, 0.99)}),
        ("torch.optim.Adagrad", {"lr_decay": 0}),
    ],
)
def test_an_optimiser_by_its_dotted_path(name, setting, train):
    words = "trainer.max_epochs=1", f"optimizer.name={name}", "schedule.warmup_momentum=null"
    groups = train(*words, "output_dir=run")[-1]["groups"]
    assert groups["kernel"] | setting == groups["kernel"]
    assert groups["bias"]["lr"] < 0.001 and groups["bias"]["weight_decay"] == 0
    trust = "trust=[tests.probe,timm.optim]" if "timm" in name else TRUST
    assert len(train("resume=run/checkpoints/last.ckpt", trust, "trainer.max_epochs=2")) == 3


def test_an_optimisers_options(train):
    seen = train("trainer.max_steps=1", "optimizer.name=adamw", "optimizer.options.eps=0.5")
    assert seen[0]["groups"]["kernel"]["eps"] == 0.5
    for word, reason in {
        "optimizer.options.esp=1": "Did you mean 'eps'",
        "optimizer.options.eps=-1": "can't be made",
        "optimizer.name=builtins.print": "optimizer",
        f"optimizer.name={HERE}.no_optimizer": "doesn't give",
    }.items():
        train("optimizer.name=adamw", word, fails=True)
        assert reason in train.printed


def no_optimizer(groups, lr):
    return None


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, predicted, target):
        return (predicted - target).abs().mean(1) * self.weight


class PlainWithParameter:
    def __init__(self, detector, **_):
        self.detector, self.weight = detector, torch.nn.Parameter(torch.ones(()))


class Detached(AnchorLoss):
    def forward(self, prediction, targets):
        return super().forward(prediction, targets) | {"mine": prediction.boxes.detach().mean()}


def one_number(predicted, target):
    return (predicted - target).abs().mean()


def test_a_losses_own_parameters_are_trained_and_stored(train):
    train("trainer.max_epochs=1", f"loss.iou={HERE}.Weighted", "output_dir=run")
    assert stored("run")["state_dict"]["loss.box_term.function.weight"] < 1
    train("resume=run/checkpoints/last.ckpt", TRUST, fails=True)
    assert f"trust=[{HERE}]" in train.printed
    assert lightning_det.Predictor.load("run/checkpoints/best.ckpt").class_names[3] == "car"


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        (f"loss._target_={HERE}.PlainWithParameter", "only if it is an nn.Module"),
        (f"loss._target_={HERE}.Detached", "'mine' has no gradient"),
        (f"loss.iou={HERE}.one_number", "one loss for each"),
        (f"module={HERE}.Weighted", "subclass of"),
        ("freeze=[backbone,context,neck,head]", "nothing to train"),
        (f"trainer.callbacks=[{{_target_:{HERE}.OddState}}]", "could never be opened"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(word, reason, train):
    train("trainer.max_epochs=1", word, fails=True)
    assert reason in train.printed


class OddState(lightning.Callback):
    def state_dict(self):
        return {"best": np.float32(1)}


def centre_cell(prediction, targets):
    grid = prediction.grids[0]
    x, y = ((targets.boxes[:, :2] + targets.boxes[:, 2:]) / 2 // grid.stride).long().clamp(max=grid.width - 1).unbind(1)
    rows = (targets.images * prediction.boxes.shape[1] + (y * grid.width + x) * grid.anchors)[:, None]
    return Matches(rows, torch.ones_like(rows, dtype=torch.bool))


@pytest.mark.parametrize("experiment", ["yolov5n", "yolov8n"])
def test_one_assigner_serves_both_kinds_of_head(experiment, train):
    Path("mine/loss").mkdir(parents=True)
    kind = "AnchorLoss" if experiment == "yolov5n" else "DistributionLoss"
    Path("mine/loss/own.yaml").write_text(
        f"_target_: lightning_det.losses.{kind}\nassigner: {{_target_: {HERE}.centre_cell, _partial_: true}}\n"
    )
    train(f"+experiment={experiment}", "loss=own", "-cd", "mine", "trainer.max_epochs=1", "output_dir=run")
    assert stored("run")["callbacks"]["History"]["rows"][0]["train/box"] > 0


class NeedsValues(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        return self.conv(x) * (1 if x.mean().item() > 0 else 2) + torch.zeros(1)


def test_a_block_need_not_run_on_the_meta_device(train, cli):
    block = "model.after_neck={_target_:%s,_partial_:true}"
    train("trainer.max_steps=1", block % f"{HERE}.NeedsValues", "output_dir=run")
    cli("info", *TINY, "output_dir=plain")
    added = read_json("run/model.json")["gflops"] - read_json("plain/model.json")["gflops"]
    assert added * 1e9 == pytest.approx(2 * 9 * (32**2 * 8**2 + 64**2 * 4**2))


@pytest.mark.parametrize("stage", ["backbone", "context", "after_context", "neck", "after_neck", "dyhead", "head"])
def test_a_frozen_stage_keeps_its_weights_and_statistics_and_still_counts(stage, train, cli):
    model = "+experiment=smt_yolov5", "model.dyhead.blocks=1", "block@model.after_context=se"
    start = []
    at_step(0, lambda module: start.append(copy.deepcopy(module.detector.state_dict())))
    train(
        *model,
        f"freeze=[{stage}]",
        "trainer.max_epochs=2",
        "trainer.limit_train_batches=1",
        *NO_WARMUP,
        "output_dir=run",
    )
    end = stored("run")["state_dict"]
    changed = {
        name.split(".")[0] for name, value in start[0].items() if not torch.equal(value, end[f"detector.{name}"])
    }
    assert changed == {name.split(".")[0] for name in start[0]} - {stage} and len(changed) == 6
    cli("info", *TINY, *model, "output_dir=info")
    cost = read_json("run/model.json")
    assert cost["trained_parameters"] < cost["parameters"] == read_json("info/model.json")["parameters"]


def test_a_frozen_level_does_not_shrink_the_model(cli):
    counts = []
    for level in (0, 4):
        cli("info", "+experiment=aerial_pretrained", f"model.backbone.frozen_level={level}", f"output_dir=level{level}")
        counts.append(read_json(f"level{level}/model.json")["parameters"])
    assert counts[0] == counts[1] > 800_000
