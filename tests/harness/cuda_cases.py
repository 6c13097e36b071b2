"""Builds and runs the CUDA programs with named cases. harness/cuda_tables.py lists the cases."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cuda import Cuda, StandIn
from harness.gpu_mpi import GpuMpi
from harness.mpi import Mpi
from harness.paths import CUDA_PROGRAMS
from harness.process import Command, Word
from harness.source import Line, marked

OK, WRONG, LEAKED = "ok", "WRONG", "LEAKED"
REFUSED, ALREADY_REGISTERED = "error 1", "error 712"


@dataclass(frozen=True)
class Case:
    name: str
    outcome: str = OK
    """What the program prints after the name, as a shell pattern."""
    marks: Mapping[str, str] = field(default_factory=dict)
    """The story that a finding must tell: the mark of each role's line, in order."""
    level: str | None = None
    """Of the one finding. None for a correct case, which must be silent."""
    needs_verify: bool = False
    """The finding has that level only in a recording made with --verify."""

    @property
    def crashes(self) -> bool:
        return self.outcome.startswith("CRASH")


def faulty(name: str, outcome: str, level: str = "confirmed", **marks: str) -> Case:
    roles = {role.replace("_", "-"): mark for role, mark in marks.items()}
    return Case(name, outcome, roles, level)


def verified(case: Case) -> Case:
    return replace(case, needs_verify=True)


def correct(*names: str) -> list[Case]:
    return [Case(name) for name in names]


@dataclass(frozen=True)
class Program:
    name: str
    rule: str
    cases: Sequence[Case]

    @property
    def source(self) -> Path:
        return CUDA_PROGRAMS / f"{self.name}.c"

    @property
    def uses_mpi(self) -> bool:
        return "#include <mpi.h>" in self.source.read_text()

    def line(self, mark: str) -> Line:
        """A marked line of the source, or else of a header that it includes."""
        includes = re.findall(r'#include "(.+)"', self.source.read_text())
        for path in (self.source, *(CUDA_PROGRAMS / name for name in includes)):
            if f"/* mark: {mark} */" in path.read_text():
                return marked(path, mark)
        raise AssertionError(f"{self.source} has no mark named {mark}")

    def job(self, cuda: Cuda, mpi: Mpi | None, *cases: Case) -> Command:
        """Runs the cases in turn. One that crashes must be the last."""
        program = build(self.source, cuda, mpi).with_arguments(*(case.name for case in cases))
        # Or else Open MPI takes two seconds to end the survivor of a crash.
        hurry = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
        return mpi.launch(program).with_env(hurry) if mpi else program


def build(source: Path, cuda: Cuda, mpi: Mpi | None, *flags: Word) -> Command:
    """An MPI that knows no CUDA gets the help of gpu_aware.c."""
    if mpi and not isinstance(mpi, GpuMpi):
        flags += ("-Xlinker", gpu_aware_library(cuda, mpi))
    return cuda.program(source, mpi=mpi, flags=[*flags, "-lcuda"])


def gpu_aware_library(cuda: Cuda, mpi: Mpi) -> Word:
    to_host_compiler = [] if isinstance(cuda, StandIn) else ["-Xcompiler"]
    flags = ["-shared", *to_host_compiler, "-fPIC", "-lcuda"]
    library = cuda.program(CUDA_PROGRAMS / "gpu_aware.c", mpi=mpi, runtime="none", flags=flags)
    return library.words[0]
