"""A contender is a process. It reports its own timings, or is timed whole."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
SHIPPED = REPOSITORY / "weights/aerial-visdrone.ckpt"


@dataclass
class Contender:
    name: str
    command: list[str]
    is_ours: bool = True
    environment: dict[str, str] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def run(self, work: Path) -> bool:
        """True if the process timed its own repeats."""
        # No run gains from the frames that an earlier one has cached.
        with tempfile.TemporaryDirectory() as cache:
            environment = {
                **os.environ,
                "PYTHONPATH": str(REPOSITORY),
                "LIGHTNING_DET_CACHE": cache,
                **self.environment,
            }
            start = time.perf_counter()
            done = subprocess.run(self.command, cwd=work, env=environment, capture_output=True, text=True)
            elapsed = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{self.name} failed:\n{done.stdout[-2000:]}{done.stderr[-3000:]}")
        last = done.stdout.splitlines()[-1]
        if last.startswith("{"):
            self.facts = json.loads(last)
        elif count := re.search(r"\d+ objects", done.stdout):
            self.facts = {"note": count[0]}
        self.seconds += self.facts.get("seconds", [elapsed])
        return "seconds" in self.facts

    def __str__(self) -> str:
        memory = f", {self.facts['bytes'] / 1e6:.0f} MB" if "bytes" in self.facts else ""
        note = f", {self.facts['note']}" if "note" in self.facts else ""
        return f"{self.name}: {statistics.median(self.seconds):.3g} s{memory}{note}"


def command(name: str, *words: str) -> Contender:
    return Contender(name, [sys.executable, "-m", "lightning_det", *words])


def ours(name: str, task: str, is_ours: bool = True, **options: Any) -> Contender:
    return Contender(name, [sys.executable, "-m", "benchmarks.ours", task, json.dumps(options)], is_ours)


def peer(name: str, task: str, **options: Any) -> Contender:
    return Contender(
        name, [str(REPOSITORY / ".peers/bin/python"), "-m", "benchmarks.peers", task, json.dumps(options)], False
    )


def race(title: str, contenders: list[Contender], repeats: int, work: Path) -> None:
    """Whole processes take turns, so that a drift in the machine's speed falls on all of them."""
    waiting = contenders
    for _ in range(repeats):
        waiting = [contender for contender in waiting if not contender.run(work)]
    print(f"\n{title}")
    for mine in (contender for contender in contenders if contender.is_ours):
        print(f"  {mine}")
        for other in (contender for contender in contenders if not contender.is_ours):
            ratio = statistics.median(other.seconds) / statistics.median(mine.seconds)
            low, high = min(other.seconds) / max(mine.seconds), max(other.seconds) / min(mine.seconds)
            print(f"    {ratio:.2f}x ({low:.2f} to {high:.2f}) against {other}", flush=True)
