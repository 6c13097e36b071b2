"""What pinwatch adds to a copy and to a kernel launch, on a real GPU."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from harness.process import Command, run
from rig import PROGRAMS, REPEATS, Rig, Row


class Timing(NamedTuple):
    whole: float
    excess: float
    """Nanoseconds beyond those of the driver's own function, in the same process."""


def timed(rig: Rig, command: Command) -> Timing:
    with rig.scratch() as cwd:
        lines = run(command, cwd=cwd, timeout=900).expect(0).stdout.splitlines()
    (figures,) = (line for line in lines if not line.startswith("="))
    return Timing(*map(float, figures.split()))


def calls(rig: Rig) -> Iterator[Row]:
    program = Command([rig.builder.compile(Command(["nvcc", "-O2", PROGRAMS / "gpu.cu"]), "gpu")])
    for case, name in (("copy", "`cudaMemcpyAsync`"), ("launch", "a kernel launch")):
        job = program.with_arguments(case, "50000")
        pairs = [(timed(rig, job), timed(rig, rig.pinwatch()(job))) for _ in range(REPEATS)]
        base = median(alone.whole for alone, _ in pairs)
        added = [ours.excess - alone.excess for alone, ours in pairs]
        theirs = timed(rig, program.with_arguments(case, "5000").under("compute-sanitizer")).whole
        figures = (
            f"{median(added):+.0f} ns on {base:.0f} ns (from {min(added):+.0f} to "
            f"{max(added):+.0f}); compute-sanitizer {theirs - base:+.0f} ns"
        )
        yield Row(f"Time added to {name}", figures, 100 * median(added) / base, 5, "%")
