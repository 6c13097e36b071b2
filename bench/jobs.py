"""What the library adds to whole applications."""

from __future__ import annotations

import resource
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import applications, extras
from harness.process import Command, run
from rig import Rig, Row, Tool


def cpu_seconds(rig: Rig, job: Command, inputs: list[Path]) -> float:
    """Of all its processes, from the launcher's start to its end."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with rig.scratch() as cwd:
        for file in inputs:
            shutil.copy(file, cwd)
        before = spent()
        run(job, cwd=cwd).expect(0)
        return spent() - before


def percent_added(
    rig: Rig, job: Command, tool: Tool, count: int, inputs: list[Path]
) -> tuple[str, float]:
    # Many short runs, since a shared machine's speed drifts within seconds.
    pairs = [[cpu_seconds(rig, it, inputs) for it in (job, tool(job))] for _ in range(count)]
    lower, median, upper = statistics.quantiles(100 * (ours / alone - 1) for alone, ours in pairs)
    figures = (
        f"{median:+.1f}% on {min(pairs)[0]:.2f} s "
        f"(median of {count} pairs; quartiles {lower:+.1f}% and {upper:+.1f}%)"
    )
    return figures, median


def lammps_job(rig: Rig, steps: int) -> Command:
    return rig.mpi.launch(applications.lammps(rig.work, cells=20, steps=steps))


def lammps(rig: Rig) -> Iterator[Row]:
    added = percent_added(rig, lammps_job(rig, 100), rig.pinwatch(), 21, [])
    yield Row("CPU time added to LAMMPS, 2 ranks", *added, 2, "%")


def watch_access(rig: Rig) -> Iterator[Row]:
    added = percent_added(rig, lammps_job(rig, 40), rig.pinwatch("--watch-access"), 13, [])
    yield Row("CPU time added to LAMMPS with `--watch-access`", *added, 100, "%")


def scalapack(rig: Rig) -> Iterator[Row]:
    extras.install("scalapack-mpi-test")
    (tests,) = Path("/usr/lib").glob("*/scalapack/openmpi-tests")
    job = rig.mpi.launch(Command([tests / "xdlu"]), ranks=4)
    added = percent_added(rig, job, rig.pinwatch(), 11, [tests / "LU.dat"])
    yield Row("CPU time added to ScaLAPACK's `xdlu`, 4 ranks", *added, 10, "%")
