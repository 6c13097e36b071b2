"""The program whose two hazards have their halves far apart, and what a report on it must say."""

from __future__ import annotations

from harness.cuda import Cuda
from harness.mpi import Mpi
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.report import Report
from harness.source import marked

SOURCE = MPI_PROGRAMS / "long_run.c"
SMALLEST_RING = {"PINWATCH_MAX_MIB": "1"}
CALLS_TO_WRAP = 30_000
"""Goes round the smallest ring several times."""


def program(cuda: Cuda, mpi: Mpi, variant: str, calls: int, pending: int = 0) -> Command:
    return cuda.program(SOURCE, mpi=mpi).with_arguments(variant, str(calls), str(pending))


def assert_both_hazards_are_told(report: Report, level_of_message: str = "latent") -> None:
    assert report.verdicts == {
        ("stale-registration", level_of_message),
        ("stale-cuda-registration", "confirmed"),
    }
    upload, message = sorted(report.findings, key=lambda finding: finding["rule"])
    assert upload.event("registration").line == marked(SOURCE, "register")
    assert upload.event("release").line == marked(SOURCE, "unmap")
    assert upload.event("use").line == marked(SOURCE, "upload")
    assert message.event("release").line == marked(SOURCE, "free")
    assert message.event("use").line == marked(SOURCE, "send")
