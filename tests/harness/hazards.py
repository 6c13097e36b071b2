"""The MPI programs made of cases, each with a faulty and a corrected variant (see cases.h)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.build import Builder
from harness.mpi import Mpi
from harness.paths import MPI_PROGRAMS
from harness.process import Command, Result
from harness.report import Event, Finding
from harness.source import Line, marked

HAZARDS = MPI_PROGRAMS / "hazards"
VERBS_PROGRAMS = MPI_PROGRAMS.parent / "verbs"
VERIFY = {"PINWATCH_VERIFY": "1"}

QUICK = {
    # Or else Open MPI tries every other transport first, and lingers after a crash.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@dataclass(frozen=True)
class Fault:
    outcome: str = "WRONG"
    """What the case prints, with or without pinwatch. "ok" where the fault does no harm here."""
    level: str = "confirmed"
    marks: Mapping[str, str | None] = field(default_factory=dict)
    """For roles whose mark is not "CASE ROLE". None if the story has no such step."""


@dataclass(frozen=True)
class Program:
    source: Path
    library: Path | None = None
    """The source of a library that is linked ahead of MPI."""

    def job(self, builder: Builder, mpi: Mpi, variant: str, *cases: str) -> Command:
        flags = [builder.library(self.library, mpi=mpi)] if self.library else []
        executable = builder.program(self.source, mpi=mpi, flags=flags)
        return mpi.launch(Command([executable, variant, *cases])).with_env(QUICK)

    def line(self, mark: str) -> Line:
        return marked(self.source, mark)


def outcomes(job: Result) -> dict[str, str]:
    """By case. Libraries print warnings of their own about faulty programs."""
    lines = (line.split() for line in job.expect(0).stdout.splitlines())
    return {words[0]: words[1] for words in lines if words[1:] in (["ok"], ["WRONG"])}


def lines_of(finding: Finding, roles: tuple[str, ...]) -> dict[str, Line | None]:
    return {step["role"]: Event(step).line for step in finding["events"] if step["role"] in roles}
