import json
from pathlib import Path

import yaml
from wandb.proto.wandb_internal_pb2 import Record

from lightning_det.cli.dashboard import SECTIONS, build_workspace
from lightning_det.configuration.files import HOME
from tests.support import STORED_RUN, TINY, config_of

BLOCK, HEADER = 32768, 7


def offline_records(folder):
    """The client's log: LevelDB blocks of protobuf records, which may be split into parts."""
    (file,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    content, place, pending, records = file.read_bytes(), HEADER, b"", []
    while place + HEADER <= len(content):
        if (left := BLOCK - place % BLOCK) < HEADER:
            place += left
            continue
        length, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        pending, place = pending + content[place + HEADER : place + HEADER + length], place + HEADER + length
        if kind in (1, 4):
            records.append(Record.FromString(pending))
            pending = b""
    return lambda kind: [getattr(record, kind) for record in records if record.HasField(kind)]


def test_an_offline_run_holds_config_metrics_tables_pictures_and_the_model(cli, scenes):
    printed = cli(
        "train",
        *TINY,
        f"data.root={scenes}",
        "trainer.max_epochs=2",
        "logger=wandb",
        "logger.checkpoint=true",
        "logger.group=g",
        "output_dir=run",
    )
    records = offline_records("run")
    run = records("run")[0]
    assert "offline" in printed and (run.project, run.run_group, records("exit")[0].exit_code) == (
        "lightning-det",
        "g",
        0,
    )
    assert json.loads(next(item.value_json for item in run.config.update if item.key == "data"))["image_size"] == 64
    keys = [item.key or item.nested_key[0] for row in records("history") for item in row.item]
    assert (
        keys.count("val/ap50") == keys.count("train_epoch/box") == 2
        and "train/box" in keys
        and {
            "per_class",
            "predictions",
            "precision_recall_table",
        }
        <= set(keys)
    )
    assert [item.manifest.contents[0].path for item in records("artifact") if item.type == "model"] == ["best.ckpt"]
    assert any(
        json.loads(file.read_text())["box_data"]
        for file in Path("run/wandb").glob("offline*/files/media/metadata/boxes2D/*")
    )


def test_the_dashboard_shows_what_runs_log():
    logged = (STORED_RUN / "metrics.csv").read_text().splitlines()[0].split(",")
    assert {key for keys in SECTIONS.values() for key in keys} - set(logged) == {"val/visdrone_ap50"}
    assert [section.name for section in build_workspace("team", "project").sections] == [*SECTIONS, "Comparison"]


def test_the_sweep_file_makes_valid_commands():
    sweep = yaml.safe_load((HOME / "sweeps/wandb.yml").read_text())
    config = config_of(
        *sweep["command"][2:-1], *(f"{key}={limits['min']}" for key, limits in sweep["parameters"].items())
    )
    assert (config["logger"]["name"], config["optimizer"]["lr"]) == ("wandb", 0.001)
