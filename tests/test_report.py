import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import scipy.stats

from tests.support import STORED_RUN, read_json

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


@pytest.fixture
def report(cli):
    for seed, (base, better) in enumerate([(30, 34), (31, 33), (33, 38)]):
        fake_run("base", 0, seed, base)
        fake_run("better", 1, seed, better)
    fake_run("better", 1, 0, 34)
    fake_run(HOSTILE, 2, 0, 36, baseline="better")
    cli("report", "runs=runs", "output_dir=out")
    return {suffix: Path(f"out/report.{suffix}").read_text() for suffix in ("html", "md", "csv", "tex")}


def test_changes_carry_welchs_interval_or_say_one_seed(report):
    low, high = scipy.stats.ttest_ind([34, 33, 38], [30, 31, 33], equal_var=False).confidence_interval()
    assert (
        "31.3 ± 1.5" in report["md"]
        and f"+3.7 [{low:+.1f}, {high:+.1f}]" in report["md"]
        and "+1.0 (one seed)" in report["md"]
    )
    rows = list(csv.DictReader(report["csv"].splitlines()))
    assert [row["seeds"] for row in rows] == ["3", "3", "1"] and all(float(row["latency_ms"]) > 0 for row in rows)
    assert float(rows[1]["val_coco_ap50_change_margin"]) == pytest.approx((high - low) / 2, abs=1e-3)


def test_published_figures_are_marked_and_departures_told(report):
    for text in (
        "AP50 ours (val)",
        "AP50 published (test)",
        "KPE (published only)",
        "512 train images instead of 6471",
        "data.image_size=128 instead of 640",
    ):
        assert text in report["html"]
    assert report["html"].count("data:image/png;base64") == 3 and "://" not in report["html"]


def test_users_text_stays_text(report):
    assert "<script>" not in report["html"] and "&lt;script&gt;" in report["html"]
    assert list(csv.DictReader(report["csv"].splitlines()))[2]["name"] == f"'{HOSTILE}"
    assert "\\<script\\>" in report["md"] and "\\input" not in report["tex"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report):
    result = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd="out", capture_output=True, text=True)
    assert result.returncode == 0 and Path("out/report.pdf").exists(), result.stdout[-1500:]
