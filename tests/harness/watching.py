"""Runs programs under --watch-access, and checks what that mode reports."""

from __future__ import annotations

from functools import cache

from harness.build import Builder
from harness.mpi import Mpi
from harness.paths import HARNESS, MPI_PROGRAMS
from harness.process import Command, Word, run
from harness.report import Finding, Report
from harness.source import Line

ACCESS_PROGRAMS = MPI_PROGRAMS.parent / "access"
RULE = "access-in-flight"
WATCH = {"PINWATCH_WATCH_ACCESS": "1"}

# Or else Open MPI tries every other transport first, and spins while it waits.
_SHARED_MEMORY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def built(builder: Builder, mpi: Mpi, source: str, *flags: Word) -> Command:
    """Each call to libc stays a call."""
    keep_calls = [] if source.endswith(".f90") else ["-fno-builtin", "-U_FORTIFY_SOURCE"]
    options = [*keep_calls, "-pthread", *flags]
    return Command([builder.program(ACCESS_PROGRAMS / source, mpi=mpi, flags=options)])


def launched(mpi: Mpi, program: Command, *arguments: str, ranks: int = 2) -> Command:
    return mpi.launch(program.with_arguments(*arguments), ranks=ranks).with_env(_SHARED_MEMORY)


@cache
def kernel_gives_watchpoints(builder: Builder) -> bool:
    probe = builder.program(HARNESS / "watchpoint_probe.c")
    return run(Command([probe])).expect(0, 1).status == 0


def assert_says_whether_it_had_watchpoints(report: Report, had_them: bool) -> None:
    blind_spots = report["processes"][0]["blind_spots"]
    assert any("watchpoints" in it for it in blind_spots) != had_them, blind_spots


def access_line(finding: Finding) -> Line | None:
    return finding.event("access").line if "access" in finding.roles else None


def assert_found(
    finding: Finding, transfer: Line, access: Line | None, is_store: bool, level: str = "confirmed"
) -> None:
    """With no `access`, only the comparison at the end saw it."""
    assert (finding["rule"], finding["level"]) == (RULE, level), finding["message"]
    assert (finding.event("transfer").line, access_line(finding)) == (transfer, access)
    assert access or "completion" in finding.roles
    assert ("was written" if is_store else "was read") in finding["message"]
