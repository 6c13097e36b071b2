"""Traces of made-up jobs, from trace/examples/generate.rs."""

from pathlib import Path

from harness.paths import ROOT
from harness.process import Command, run

EVENTS_PER_REGION = 4


def job(directory: Path, *, ranks: int, regions: int) -> Path:
    """Each rank allocates, sends, registers and releases that many buffers, and has one hazard."""
    generate = Command(["cargo", "run", "-q", "-p", "pinwatch-trace", "--example", "generate"])
    numbers = (ranks, regions * EVENTS_PER_REGION, EVENTS_PER_REGION)
    run(generate.with_arguments(directory, *map(str, numbers)), cwd=ROOT, timeout=1800).expect(0)
    return directory
