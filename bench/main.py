"""Runs the benchmarks that are named, or all that need no GPU, and prints a Markdown table."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

import analyzer
import gpu
import jobs
import pictures
import tracer
import traffic
from harness.paths import ROOT
from rig import Rig, Row

BENCHMARKS = {
    "traffic": traffic.kinds,
    "calls": tracer.calls,
    "other-calls": tracer.other_calls,
    "threads": tracer.threads,
    "allocations": tracer.allocations,
    "footprint": tracer.footprint,
    "lammps": jobs.lammps,
    "scalapack": jobs.scalapack,
    "watch-access": jobs.watch_access,
    "analysis": analyzer.speed,
    "scale": analyzer.scale,
    "large": analyzer.large,
    "pictures": pictures.pictures,
    "gpu": gpu.calls,
    "gpu-traffic": gpu.traffic,
    "gpu-training": gpu.training,
}


def shown(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if not unit and 0 < value < 0.5:
        return f"1/{1 / value:,.0f}" if value < 0.05 else f"1/{1 / value:.1f}".removesuffix(".0")
    return f"{value:.1f}".removesuffix(".0") + (unit or " times")


def is_missed(row: Row) -> bool:
    return row.ratio is not None and row.must_reach is not None and row.ratio > row.must_reach


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or [name for name in BENCHMARKS if not name.startswith("gpu")]
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()}; choose among {', '.join(BENCHMARKS)}")

    binary = Path(os.environ.get("PINWATCH_BIN", ROOT / "target/release/pinwatch")).absolute()
    missed = False
    print("| Measure | Result | Target | Figures |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="pinwatch-bench-") as work:
        rig = Rig(binary, Path(work))
        for row in (row for name in names for row in BENCHMARKS[name](rig)):
            result = shown(row.ratio, row.unit) + (" (missed)" if is_missed(row) else "")
            print(
                f"| {row.measure} | {result} | {shown(row.must_reach, row.unit)} | {row.figures} |",
                flush=True,
            )
            missed |= is_missed(row)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
