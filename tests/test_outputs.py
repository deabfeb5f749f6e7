import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from lightning_det.data.demo import draw_scene
from lightning_det.data.images import write_image
from lightning_det.errors import UserError
from lightning_det.files import read_json, write_json
from lightning_det.outputs import RECORDS, writing
from tests.support import STORED_RUN, TRAINED

SCENE = draw_scene(np.random.default_rng(100))[0]
DEMO = "data=demo", "data.train_images=2", "data.val_images=2", "data.test_images=2"
COMMANDS = {
    "predict": (["predict", f"checkpoint={TRAINED}", "source=a.png", "formats=[yolo,csv]"], "yolo/a.txt"),
    "eval": (["eval", f"checkpoint={TRAINED}", *DEMO, "plots=false"], "metrics.json"),
    "inspect": (["inspect", *DEMO], "dataset.json"),
    "explain": (["explain", f"checkpoint={TRAINED}", "source=a.png"], "gradcam/a.jpg"),
    "report": (["report", "runs=run", "latency=false"], "report.tex"),
    "info": (["info", "+experiment=demo"], "model.json"),
}


@pytest.fixture(autouse=True)
def inputs(own_folder_and_seed):
    write_image(Path("a.png"), SCENE)
    shutil.copytree(STORED_RUN, "run")
    shutil.copyfile("run/checkpoints/last.ckpt", "run/checkpoints/best.ckpt")


def put(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and RECORDS not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def predict(cli, source, *options):
    return cli("predict", f"checkpoint={TRAINED}", f"source={source}", *options)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_files_and_never_the_users(name, cli):
    words, file = COMMANDS[name]
    put(f"theirs/{file}")
    assert Path(file).name in cli.refused(*words, "output_dir=theirs")
    assert content("theirs") == {file: b"mine"} and not Path("theirs", RECORDS).exists()

    put("out/notes.txt")
    cli(*words, "output_dir=out")
    first = content("out")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    cli(*words, "output_dir=copy")
    assert content("copy").keys() == first.keys() >= {file, "notes.txt"}

    edited = first[file][:-1] + b"!"
    Path("out", file).write_bytes(edited)
    assert "changed since" in cli.refused(*words, "output_dir=out")
    assert content("out") == first | {file: edited}


def test_an_export_is_refused_before_it_starts(cli):
    put("out/model.bin")
    assert "model.bin" in cli.refused("export", f"checkpoint={TRAINED}", "format=openvino", "output_dir=out")


@pytest.mark.parametrize("name", ["predict", "inspect", "report"])
def test_folders_without_a_record_are_known_by_their_content(name, cli):
    words = [word for word in COMMANDS[name][0] if "yolo" not in word]
    cli(*words, "output_dir=out")
    shutil.rmtree(Path("out", RECORDS))
    put("out/annotated/holiday.jpg")
    before = content("out")
    Path("out/counts.csv").unlink(missing_ok=True)  # version 0.1.0 wrote none
    cli(*words, "output_dir=out")
    assert content("out").keys() == before.keys()


def test_an_old_evaluation_is_replaced_but_not_a_runs_or_a_report_that_is_the_users(cli):
    Path("out").mkdir()
    for name in ("metrics.json", "model.json"):
        shutil.copyfile(f"run/{name}", f"out/{name}")
    cli(*COMMANDS["info"][0], "output_dir=out")
    cli(*COMMANDS["eval"][0], "output_dir=out")
    assert read_json(Path("out/metrics.json"))["images"] == 2
    assert "training run" in cli.refused(*COMMANDS["eval"][0], "output_dir=run")
    cli(*COMMANDS["report"][0])
    shutil.rmtree(Path("run", RECORDS))
    put("run/report.tex", r"\documentclass{article}\begin{document}Mine\end{document}")
    assert "report.tex" in cli.refused(*COMMANDS["report"][0])


def test_a_failed_predict_keeps_the_earlier_results_and_a_finished_one_leaves_no_mix(cli):
    put("junk/a.jpg")
    cli.refused("predict", f"checkpoint={TRAINED}", "source=junk", "output_dir=out")
    cli.refused("eval", "checkpoint=missing.ckpt")
    assert not Path("out").exists() and not list(Path("runs").iterdir())
    predict(cli, "a.png", "formats=[yolo,csv,coco]", "output_dir=out")
    first = content("out")
    cli.refused("predict", f"checkpoint={TRAINED}", "source=junk", "output_dir=out")
    assert content("out") == first

    put("out/yolo/classes.txt")
    write_image(Path("b.png"), SCENE)
    predict(cli, "b.png", "output_dir=out")
    assert content("out").keys() == {"detections.json", "counts.csv", "annotated/b.png", "yolo/classes.txt"}


def test_a_stopped_result_lies_beside_the_earlier_one_until_another_is_complete():
    def write(text, stop=False):
        with writing("out", "predict", ["a.txt"], gradual=True) as output:
            put(output.work / "a.txt", text)
            output.worth_keeping = True
            if stop:
                raise KeyboardInterrupt

    write("first")
    with pytest.raises(KeyboardInterrupt):
        write("second", stop=True)
    assert content("out") == {"a.txt": b"first", "predict-unfinished-1/a.txt": b"second"}
    write("third")
    assert content("out") == {"a.txt": b"third"} and not Path("out/predict-unfinished-1").exists()


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_result():
    with pytest.raises(UserError, match="eval-unfinished-1"), writing("out", "eval", ["a.txt"]) as output:
        put(output.work / "a.txt", "result")
        put("out/a.txt")
    assert content("out") == {"a.txt": b"mine", "eval-unfinished-1/a.txt": b"result"}


def test_two_at_once_a_file_for_a_folder_and_a_foreign_record_are_harmless():
    with writing("out", "eval", []), pytest.raises(UserError, match="Another"), writing("out", "eval", []):
        pass
    put("out/plots")
    for folder, names in (("out", ["plots/a.png"]), ("out/plots", [])):
        with pytest.raises(UserError, match="plots"), writing(folder, "eval", names):
            pass
    for record in (json.dumps({"../a.png": None, os.path.abspath("a.png"): None}), "[1, 2"):
        put(f"out/{RECORDS}/eval.json", record)
        with writing("out", "eval", []):
            pass
    assert Path("a.png").exists() and content("out") == {"plots": b"mine"}


@pytest.mark.parametrize("source", [".", "**/*.*"])
def test_predict_never_reads_what_a_command_wrote(source, cli):
    write_image(Path("run/plots/curves.png"), SCENE)
    write_image(Path("annotated/by_hand.png"), SCENE)
    cli(*COMMANDS["explain"][0])
    summaries = [predict(cli, source, *where) for where in ([], [], ["output_dir=."], ["output_dir=."], [])]
    assert len({summary.partition(",")[0] for summary in summaries}) == 1
    assert [item["image"] for item in read_json(Path("detections.json"))] == ["a.png", "annotated/by_hand.png"]


def test_results_that_are_named_are_read_but_not_replaced_by_their_own(cli):
    predict(cli, "a.png", "output_dir=out")
    assert "in 1 images" in predict(cli, "out/annotated", "output_dir=again")
    assert "own input" in cli.refused("predict", f"checkpoint={TRAINED}", "source=out/annotated", "output_dir=out")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_that_is_not_utf8_survives(cli):
    name = os.fsdecode(b"caf\xe9.png")
    write_json(Path("a.json"), [name])
    assert read_json(Path("a.json")) == [name]
    write_image(Path("in", name), SCENE)
    for _ in range(2):
        predict(cli, "in", "formats=[csv,yolo,coco]", "output_dir=out")
        cli("explain", f"checkpoint={TRAINED}", "source=in", "output_dir=out")
    assert read_json(Path("out/detections.json"))[0]["image"] == name and Path("out/annotated", name).exists()
