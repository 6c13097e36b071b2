"""How fast traces are analyzed, and how that grows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import extras
from harness.paths import ROOT
from harness.process import Command, Word, output_of, run
from rig import REPEATS, Rig, Row, eztrace

GENERATE = ROOT / "target/release/examples/generate"


@dataclass(frozen=True, order=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mebibytes: int


def cost_of(command: Command, repeats: int = REPEATS) -> Cost:
    """Bash's own timer has milliseconds, where GNU time's has hundredths."""
    extras.install("time")
    script = 'TIMEFORMAT="cost %3U %3S %3R"; time /usr/bin/time -qf "peak %M" "$@" >/dev/null'

    def once() -> Cost:
        stderr = run(command.under("bash", "-c", script, "bash"), timeout=1800).expect(0, 1).stderr
        found = re.search(r"peak (\d+)\ncost (\S+) (\S+) (\S+)", stderr)
        assert found, stderr
        return Cost(float(found[2]) + float(found[3]), float(found[4]), int(found[1]) >> 10)

    return min(once() for _ in range(repeats))


def analysis_cost(
    rig: Rig, ranks: int, events: int, repeats: int = REPEATS, threads: int = 0
) -> Cost:
    """Zero `threads` stands for one on each core."""
    with rig.scratch() as directory:
        output_of(GENERATE, directory / "trace", str(ranks), str(events), timeout=1800)
        report = directory / "report.json"
        analyze: list[Word] = [
            rig.binary,
            "analyze",
            directory / "trace",
            "--format",
            "json",
            "--output",
            report,
        ]
        cost = cost_of(Command(analyze, {"RAYON_NUM_THREADS": str(threads)}), repeats)
        assert_found_the_hazard(report, ranks)
        return cost


def assert_found_the_hazard(path: Path, ranks: int) -> None:
    report = json.loads(path.read_text())
    (finding,) = report["findings"]
    assert (report["complete"], finding["level"], len(finding["ranks"])) == (
        True,
        "confirmed",
        ranks,
    )


def speed(rig: Rig) -> Iterator[Row]:
    extras.install("eztrace", "otf2-tools")
    with rig.scratch() as cwd:
        run(rig.one_rank(eztrace, "irregular", 200_000), cwd=cwd).expect(0)
        (anchor,) = cwd.rglob("*.otf2")
        events = int(output_of("sh", "-c", 'otf2-print "$0" | grep -c "^[A-Z_]* *0 "', anchor))
        theirs = cost_of(Command(["otf2-print", anchor])).cpu_seconds / events * 1e9
    ours = analysis_cost(rig, 20, events // 20, threads=1).cpu_seconds / events * 1e9
    figures = (
        f"{ours:.0f} ns of CPU time for each of {events:,} events; `otf2-print` {theirs:.0f} ns"
    )
    yield Row(
        "Analysis of irregular events on one core, against `otf2-print`",
        figures,
        ours / theirs,
        1 / 5,
    )


def scale(rig: Rig) -> Iterator[Row]:
    base = analysis_cost(rig, 32, 50_000)
    for what, ranks, events in (("events", 32, 500_000), ("ranks", 320, 50_000)):
        cost = analysis_cost(rig, ranks, events)
        figures = f"{cost.cpu_seconds:.2f} s of CPU time against {base.cpu_seconds:.2f} s"
        yield Row(
            f"Analysis of ten times the {what}", figures, cost.cpu_seconds / base.cpu_seconds, 12
        )


def large(rig: Rig) -> Iterator[Row]:
    cost = analysis_cost(rig, 1024, 100_000, repeats=1)
    figures = f"{cost.wall_seconds:.0f} s, of {cost.cpu_seconds:.0f} s CPU time"
    yield Row(
        "Memory for 1,024 ranks and 102 million events", figures, cost.peak_mebibytes, 1024, " MiB"
    )
