"""Settings are typed, and Hydra's habits hold."""

from pathlib import Path

import pytest

from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.composing import compose
from tests.support import TINY, config_of, read_json

FREE_TEXT = ("name", "output_dir", "resume", "weights", "trust", "choices", "sizing.reasons")


def leaves(config, prefix=""):
    for key, value in config.items():
        yield f"{prefix}{key}", value
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")


def wrong_values(value):
    """Of another type than the default's, in Hydra's grammar."""
    if value is None:
        return ["[[1.5]]"]
    if isinstance(value, str):
        return ["[[1.5]]", "{a:1}"]
    return ["high", "[[high]]"]


def assert_each_is_refused(cli, words, config, skipped=()):
    """With a message that names the setting. Gives the number of values tried."""
    tried, unclear = 0, []
    for key, value in leaves(config):
        if key in skipped or key.endswith("._partial_"):
            continue
        for wrong in wrong_values(value):
            tried += 1
            try:
                message = cli.refused(*words, f"++{key}={wrong}")
            except Exception as error:
                unclear.append(f"{key}={wrong} was not refused: {error!r}")
                continue
            if key.removesuffix("._target_").rpartition(".")[2] not in message:
                unclear.append(f"{key}={wrong}: {message}")
    assert not unclear, "\n".join(unclear)
    return tried


@pytest.mark.slow
@pytest.mark.parametrize(
    "experiment",
    [
        ["+experiment=smt_yolov5", "logger=wandb"],
        ["+experiment=aerial_pretrained", "model.backbone.pretrained=false"],
        ["+experiment=dms_yolov5", "loss=ota"],
    ],
)
def test_each_training_setting_refuses_a_wrong_type(experiment, cli, scenes):
    words = [*experiment, "data.image_size=64", f"data.root={scenes}", "trainer.max_steps=1", "anchors.generations=0"]
    config = config_of(*words)
    assert assert_each_is_refused(cli, ["train", *words], config, FREE_TEXT) > 150
    assert not Path("runs").exists()


@pytest.mark.parametrize("command", ["eval", "predict", "export", "explain", "report", "dashboard"])
def test_each_other_setting_refuses_a_wrong_type(command, cli):
    config = compose(command, Arguments())
    texts = (
        "output_dir",
        "trust",
        "checkpoint",
        "source",
        "results",
        "runs",
        "baseline",
        "data.root",
        "classes",
        "formats",
    )
    assert assert_each_is_refused(cli, [command], config, texts) >= 2


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("loss.box_gain=high", "loss.box_gain must be a number, not 'high'"),
        ("augment.transforms=Blur", "augment.transforms must be a section"),
        ("augment.transforms=[{_target_:albumentations.Blur,p:often}]", "augment.transforms"),
        ("schedule.decay=cosin", "Did you mean 'cosine'"),
        ("freeze=[backbon]", "Did you mean 'backbone'"),
        ("trainer.callbacks=[3]", "must be a Callback"),
        ("trainer.precision=half", "trainer.precision must be one of"),
    ],
)
def test_a_mistake_is_named(word, message, cli, scenes):
    assert message in cli.refused("train", *TINY, f"data.root={scenes}", word)


def own_config(name, text):
    Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
    Path("mine", name).write_text(text)
    return "--config-dir", "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data: {imagesize: 1280}", "Did you mean 'data.image_size'"),
        ("data: {image_size: large}", "data.image_size must be a whole number"),
        ("sede: 3", "Did you mean 'seed'"),
        ("batch_size: 3", "Did you mean 'data.batch_size'"),
        ("trainer: {max_epoch: 3}", "Did you mean 'max_epochs'"),
    ],
)
def test_a_mistake_in_an_experiment_file_is_refused(line, message, cli):
    folder = own_config("experiment/own.yaml", f"# @package _global_\n{line}\n")
    assert message in cli.refused("train", "+experiment=own", *folder, "data=demo")


@pytest.mark.parametrize(("word", "value"), [("no", False), ("off", False), ("0", False), ("Yes", True), ("on", True)])
def test_switches_mean_what_they_say(word, value):
    assert config_of(f"data.holdout={word}")["data"]["holdout"] is value


def test_ones_own_primary_config_groups_and_keys(cli, scenes):
    own_config("site/coast.yaml", "size: 96\n")
    own_config("site/city.yaml", "size: 64\n")
    lines = ["defaults: [train, {site: coast}, _self_]", "notes: first try", "data: {image_size: '${site.size}'}"]
    words = *own_config("study.yaml", "\n".join(lines)), "--config-name", "study"
    assert config_of(*words)["data"]["image_size"] == 96
    tiny = [word for word in TINY if "image_size" not in word]
    cli("train", *words, *tiny, "site=city", "notes=second", "+tag=x", f"data.root={scenes}", "trainer.max_steps=1")
    (record,) = (read_json(file)["config"] for file in Path("runs").glob("study-*/run.json"))
    assert (record["data"]["image_size"], record["notes"], record["tag"]) == (64, "second", "x")
    assert cli("train", "-m", *words, "site=city,coast", "dry_run=true").count("-> train") == 2
    assert "no absent.yaml" in cli.refused("train", "--config-name", "absent")


def test_hydras_folders_are_ours(train, cli, short):
    train("trainer.max_steps=1", "hydra.run.dir=out/${seed}", "seed=7", "+notes=${hydra:runtime.output_dir}")
    assert read_json("out/7/run.json")["config"]["notes"] == str(Path("out/7").absolute())
    assert config_of("output_dir=here", "+notes=${hydra:runtime.output_dir}")["notes"] == "here"
    cli("train", "-m", *TINY, *short, "hydra.sweep.dir=swept/${now:%Y}")
    assert len(list(Path("swept").glob("2*/*/run.json"))) == 1
    assert "not supported" in cli.refused("train", "hydra.job.chdir=true")


def test_a_sweep_can_remove_a_setting_and_checks_its_file(cli):
    assert "~loss.scale_gains -> train" in cli("train", "-m", "~loss.scale_gains", "--cfg")
    folder = own_config(
        "sweeps/own.yaml", "# @package _global_\nsweep:\n  rows:\n    - {name: a, overides: [seed=1]}\n"
    )
    assert "overrides" in cli.refused("train", "-m", "+sweep=own", *folder, "dry_run=true")


def test_ones_own_class_may_be_annotated_with_names_that_only_type_checkers_import(train, monkeypatch):
    Path("typed_optimizer.py").write_text(
        "import torch\n"
        "class Plain(torch.optim.SGD):\n"
        "    def __init__(self, params: NotImported, lr: float):\n"
        "        super().__init__(params, lr)\n"
    )
    monkeypatch.syspath_prepend(".")
    train("optimizer.name=typed_optimizer.Plain", "trainer.max_epochs=1", "output_dir=run")
    assert read_json("run/run.json")["finished"]
