import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import scipy.stats
from matplotlib.figure import Figure

from lightning_det.reports.comparison import group_rows
from lightning_det.reports.comparison_plots import PLOTS
from lightning_det.reports.evaluation import write_evaluation
from lightning_det.reports.notes import departure_note, notes_of
from lightning_det.reports.tables import tables_of
from tests.support import STORED_RUN, read_json
from tests.test_bootstrap import scenes_and_detections
from tests.test_metrics import scored

HOSTILE = "=1+1 <script>alert(1)</script> 50% & $x_1$ | \\input{a}"


def fake_run(row, position, seed, ap50, **sweep):
    folder = Path(shutil.copytree(STORED_RUN, f"runs/{len(list(Path().glob('runs/*')))}"))
    shutil.copyfile(folder / "checkpoints/last.ckpt", folder / "checkpoints/best.ckpt")
    record, metrics = read_json(folder / "run.json"), read_json(folder / "metrics.json")
    paper = {"title": "Table 0", "split": "test", "published_only": [{"name": "KPE", "ap50": 39.2}]}
    differences = {"data.image_size": {"ours": 128, "row": 640}}
    record["seed"] = record["config"]["seed"] = seed
    record["config"]["sweep"] = {
        "name": "trial",
        "row": row,
        "position": position,
        "baseline": None,
        "paper": paper,
        "published": {"ap50": 33.5},
        "differences": differences,
        **sweep,
    }
    metrics["coco"]["ap50"] = ap50 / 100
    metrics["coco"]["per_class"][HOSTILE] = metrics["coco"]["per_class"].pop("car")
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def scored_run(row, position, error, seed=0, count=8, **sweep):
    """A run whose detections on `count` VisDrone sequences are off by about `error` px."""
    folder = fake_run(row, position, seed, 0, **sweep)
    dataset, detections = scenes_and_detections(10 * position + seed, error, count)
    write_evaluation(scored(dataset, *detections), "val", folder, plots=False)
    return folder


def tables_in(*folders):
    """Each table by its label, as its cells' texts by heading, with the best in brackets."""
    return {
        table.label: {
            f"{column.group} {column.heading}".strip(): [
                f"<{cell.text}>" if cell.is_best else cell.text for cell in column.cells
            ]
            for column in table.columns
        }
        for table in tables_of(group_rows(folders), None)
    }


@pytest.fixture
def report(cli):
    for seed, (base, better) in enumerate([(30, 34), (31, 33), (33, 38)]):
        fake_run("base", 0, seed, base)
        fake_run("better", 1, seed, better, modules=["P2"])
    fake_run("better", 1, 0, 34)
    fake_run(HOSTILE, 2, 0, 36, baseline="better", modules=["P2", HOSTILE])
    cli("report", "runs=runs", "output_dir=out")
    return {suffix: Path(f"out/report.{suffix}").read_text() for suffix in ("html", "md", "csv", "tex")}


def test_changes_carry_welchs_interval_or_say_one_seed(report):
    low, high = scipy.stats.ttest_ind([34, 33, 38], [30, 31, 33], equal_var=False).confidence_interval()
    text = " ".join(report["md"].split())
    assert "31.3 ± 1.5" in text and "**36.0**" in text
    assert f"+3.7 | [{low:+.1f}, {high:+.1f}] | undecided |" in text and "+1.0 | n/a | undecided (one seed)" in text
    assert "The bootstrap is left out" in text and "has no outcomes.npz" in text
    rows = list(csv.DictReader(report["csv"].splitlines()))
    assert [row["seeds"] for row in rows] == ["3", "3", "1"] and all(float(row["latency_ms"]) > 0 for row in rows)
    assert float(rows[0]["latency_ms_q1"]) <= float(rows[0]["latency_ms"]) <= float(rows[0]["latency_ms_q3"])
    assert float(rows[0]["fps"]) == pytest.approx(1000 / float(rows[0]["latency_ms"]), rel=1e-3)
    assert float(rows[1]["val_coco_ap50_change_margin"]) == pytest.approx((high - low) / 2, abs=1e-3)


def test_a_change_that_rounds_to_zero_has_no_minus():
    changes = tables_in(fake_run("base", 0, 0, 30), fake_run("same", 1, 0, 29.98))["changes-val"]
    assert changes["AP50 Change"] == ["+0.0"]


def test_published_figures_are_marked_and_departures_told(report):
    for text in (
        "Ours (val)",
        "Published (test)",
        "KPE (published only)",
        "512 train images instead of 6471",
        "128 px input instead of 640 px input",
    ):
        assert text in report["html"]
    assert report["html"].count("data:image/png;base64") == 3 and "://" not in report["html"]


@pytest.mark.parametrize(
    ("differences", "told"),
    [
        (
            {"trainer.max_epochs": (None, 200), "trainer.max_steps": (3000, None), "data.crop_size": (192, None)},
            "3000 steps instead of 200 epochs; 192 px crops instead of whole frames",
        ),
        (
            {"trainer.max_epochs": (50, 200), "trainer.max_time": ("00:00:10:00", None), "data.batch_size": (4, 8)},
            "50 epochs or a time of 00:00:10:00 instead of 200 epochs; batches of 4 instead of batches of 8",
        ),
        (
            {"model.scale": ("n", "s"), "model.width": (0.25, 0.5), "model.neck.width": (0.25, 0.5)},
            "scale n instead of scale s",
        ),
        ({"model.width": (0.25, 0.5), "model.neck.width": (0.25, 0.5)}, "model.width=0.25 instead of 0.5"),
        (
            {"trainer.check_val_every_n_epoch": (5, None)},
            "validation at the end and every 5 epochs instead of validation every epoch",
        ),
    ],
)
def test_departures_from_a_paper_are_told_in_words(differences, told):
    differences = {key: {"ours": ours, "row": theirs} for key, (ours, theirs) in differences.items()}
    note = departure_note(group_rows([fake_run("base", 0, 0, 30, differences=differences)]))
    assert note.endswith(f"val images instead of 548; {told}.")


def test_users_text_stays_text(report):
    assert "<script>" not in report["html"] and "&lt;script&gt;" in report["html"]
    assert list(csv.DictReader(report["csv"].splitlines()))[2]["name"] == f"'{HOSTILE}"
    assert "\\<script\\>" in report["md"] and "\\input" not in report["tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report):
    result = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd="out", capture_output=True, text=True)
    assert result.returncode == 0 and Path("out/report.pdf").exists(), result.stdout[-1500:]
    assert all(f"{plot.name}.pdf" in result.stdout.replace("\n", "") for plot in PLOTS)
    assert "Overfull" not in result.stdout
    for plot in PLOTS:
        assert b"/Type3" not in Path("out", plot.file("pdf")).read_bytes()
        assert "<script>" not in Path("out", plot.file("svg")).read_text()


def test_one_seed_gets_an_interval_over_sequences_and_a_verdict():
    errors = {"base": 2, "twin": 2, "better": 1, "worse": 4}
    folders = [scored_run(name, position, error) for position, (name, error) in enumerate(errors.items())]
    changes = tables_in(*folders)["changes-val"]
    assert changes["AP50 Verdict"] == ["undecided (one seed)", "higher (one seed)", "lower (one seed)"]
    assert "AP50 Seeds" not in changes and "Against" not in changes
    for change, interval in zip(changes["AP Change"], changes["AP Sequences"], strict=True):
        low, high = json.loads(interval.replace("+", ""))
        assert low < float(change) < high < low + 15
    caption = tables_of(group_rows(folders), None)[1].caption
    assert "over 8 sequences" in caption and "leaves out the seeds' own noise" in caption


def test_the_draws_are_paired_so_equal_detections_differ_by_nothing():
    first, second = scored_run("base", 0, 2, seed=10), scored_run("same", 1, 2, seed=0)
    assert group_rows([first, second])[1].bootstrap_margin("val", "ap50") == 0


def test_a_change_that_the_seeds_leave_open_is_undecided():
    errors = [("base", 0, 2.5, 0), ("base", 0, 2.5, 1), ("erratic", 1, 2.4, 0), ("erratic", 1, 0.5, 1)]
    changes = tables_in(*(scored_run(*run) for run in errors))["changes-val"]
    assert changes["AP50 Sequences"][0].startswith("[+") and changes["AP50 Verdict"] == ["undecided"]


@pytest.mark.parametrize(
    ("counts", "reason"), [((8, 6), "other val images"), ((2, 2), "fewer than 5"), ((8, 8), "has no outcomes.npz")]
)
def test_a_bootstrap_that_cannot_be_made_is_left_out_with_the_reason(counts, reason):
    folders = [scored_run(f"row{position}", position, 2, count=count) for position, count in enumerate(counts)]
    if "npz" in reason:
        damaged = folders[0] / "outcomes.npz"
        damaged.write_bytes(damaged.read_bytes()[:500])
    assert any(reason in note for note in notes_of(group_rows(folders)))
    assert "AP50 Sequences" not in tables_in(*folders)["changes-val"]


def test_the_tables_have_ticks_protocols_and_sizes_and_no_idle_column():
    folders = (
        scored_run("base", 0, 3),
        scored_run("+A", 1, 2, modules=["A"]),
        scored_run("+B", 2, 1, modules=["A", "B"]),
    )
    for folder in folders:
        cost = read_json(folder / "model.json")
        (folder / "model.json").write_text(json.dumps(cost | {"gflops_without_deformable": cost["gflops"]}))
    tables, best = tables_in(*folders), read_json(folders[2] / "metrics.json")
    assert list(tables["main-val"]) == ["Model", "A", "B", "P", "R", "AP50", "AP", "Params (M)", "GFLOPs"]
    assert (tables["main-val"]["A"], tables["main-val"]["B"]) == (["", "✓", "✓"], ["", "", "✓"])
    assert "<" not in "".join(tables["main-val"]["GFLOPs"] + tables["published-1"]["Published (test) AP50"])
    for label, heading, figure in [
        ("main-val", "AP50", best["coco"]["ap50"]),
        ("protocols-val", "visdrone protocol AR100", best["visdrone"]["ar100"]),
        ("published-1", "Ours (val) AP", best["yolov5"]["ap"]),
        ("classes-val-1", "van", best["coco"]["per_class"]["van"]["ap50"]),
        ("sizes-val", "AI-TOD sizes 8\N{EN DASH}16", best["tiny_objects"]["ap_tiny"]),
    ]:
        assert tables[label][heading][2] == f"<{100 * figure:.1f}>"
    assert "COCO sizes 96+" not in tables["sizes-val"] and "yolov5 protocol AP" not in tables["protocols-val"]
    assert "yolov5 protocol AP" in tables_in(scored_run("own", 0, 2, paper=None))["protocols-val"]


def test_many_classes_take_several_tables_and_a_lone_run_has_no_changes():
    folder = fake_run("alone", 0, 0, 30)
    metrics = read_json(folder / "metrics.json")
    metrics["coco"]["per_class"] = {f"class{number}": {"ap50": 0.5} for number in range(13)}
    (folder / "metrics.json").write_text(json.dumps(metrics))
    tables = tables_in(folder)
    assert [len(tables[f"classes-val-{part}"]) for part in (1, 2)] == [11, 4] and "changes-val" not in tables


def test_axes_do_not_blow_up_small_differences():
    folders, figure = [fake_run("base", 0, 0, 30), fake_run("other", 1, 0, 30.01)], Figure()
    PLOTS[0].draw(figure, group_rows(folders))
    low, high = figure.axes[0].get_ylim()
    assert high - low >= 5 and [axes.get_xlim()[0] for axes in figure.axes] == [0, 0]
