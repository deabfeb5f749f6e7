"""The table of each row's change from its baseline, and of how sure that change is."""

from collections.abc import Sequence
from typing import NamedTuple

from lightning_det.reports.comparison import Row
from lightning_det.reports.table import MISSING, Cell, Column, Table, tidy_table, words


class Change(NamedTuple):
    """In points, with the half-widths of its 95% intervals."""

    difference: float | None
    over_seeds: float | None
    over_sequences: float | None

    def interval(self, margin: float | None) -> Cell:
        if self.difference is None or margin is None:
            return Cell()
        return Cell(f"[{self.difference - margin:+.1f}, {self.difference + margin:+.1f}]")

    @property
    def verdict(self) -> str:
        if self.difference is None:
            return MISSING
        margins = [margin for margin in (self.over_seeds, self.over_sequences) if margin is not None]
        verdict = "undecided"
        if margins and abs(self.difference) > max(margins):
            verdict = "higher" if self.difference > 0 else "lower"
        return verdict if self.over_seeds is not None else f"{verdict} (one seed)"


def _change(row: Row, split: str, key: str) -> Change:
    difference, over_seeds = row.change(split, "coco", key) or (None, None)
    return Change(difference, over_seeds, row.bootstrap_margin(split, key))


def _columns(changes: Sequence[Change], group: str) -> list[Column]:
    differences = [Cell() if item.difference is None else Cell(f"{item.difference:+z.1f}") for item in changes]
    return [
        Column("Change", differences, group),
        Column("Sequences", [item.interval(item.over_sequences) for item in changes], group),
        Column("Seeds", [item.interval(item.over_seeds) for item in changes], group),
        words("Verdict", (item.verdict for item in changes), group),
    ]


def _bootstrap_sentences(rows: Sequence[Row], split: str) -> list[str]:
    outcomes = [item for row in rows if not row.why_no_bootstrap(split) and (item := row.first.outcomes[split])]
    units = dict.fromkeys(
        f"{len(item.objects)} {'sequences' if item.named_sequences else 'stretches of images adjacent by name'}"
        for item in outcomes
    )
    if not units:
        return []
    return [
        f"Sequences: the 95% interval of a paired bootstrap over {' or '.join(units)}.",
        "It leaves out the seeds' own noise.",
    ]


def changes_table(rows: Sequence[Row], split: str) -> Table:
    rows = [row for row in rows if row.baseline]
    baselines = [row.baseline.name for row in rows if row.baseline]
    of_ap50, of_ap = ([_change(row, split, key) for row in rows] for key in ("ap50", "ap"))
    has_one_baseline = len(set(baselines)) == 1
    columns = [words("Model", (row.name for row in rows)), words("Against", [] if has_one_baseline else baselines)]
    columns += _columns(of_ap50, "AP50") + _columns(of_ap, "AP")
    caption = _bootstrap_sentences(rows, split)
    if any(change.over_seeds is not None for change in of_ap50):
        caption.append("Seeds: Welch's 95% interval over seeds.")
    caption.append("A change is undecided if it has no interval, or one that spans 0: there may be an effect or none.")
    title = f"Change from {baselines[0] if has_one_baseline else 'the baseline'} on {split} (coco protocol, points)"
    return tidy_table(f"changes-{split}", title, caption, columns)
