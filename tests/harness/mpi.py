"""An installed MPI library: its compiler wrappers and its launcher."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from harness.process import Command, output_of

FAMILIES = ("openmpi", "mpich")

_WRAPPERS = {"c": "mpicc", "c++": "mpicxx", "fortran": "mpifort"}
# Wrappers from a relocated prefix name compilers that exist only where they were built.
_SYSTEM_COMPILERS = {
    f"{family}_{variable}": compiler
    for family in ("OMPI", "MPICH")
    for variable, compiler in (("CC", "gcc"), ("CXX", "g++"), ("FC", "gfortran"))
}


@dataclass(frozen=True)
class Mpi:
    family: str
    version: str
    tool_pattern: str
    """Gives a tool's path when formatted with its plain name."""
    link_flags: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The library as a report names it."""
        return f"{'Open MPI' if self.family == 'openmpi' else 'MPICH'} {self.version}"

    def compiler(self, language: str) -> Command:
        return Command([self.tool_pattern.format(_WRAPPERS[language])], _SYSTEM_COMPILERS)

    def launch(self, program: Command, *options: str, ranks: int = 2) -> Command:
        launcher = Command([self.tool_pattern.format("mpirun"), "-n", str(ranks), *options])
        if self.family == "openmpi":
            launcher = launcher.with_arguments("--oversubscribe", "--bind-to", "none").with_env(
                {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
            )
        return launcher.launching(program)


@cache
def system_mpi(family: str) -> Mpi:
    """Finds a family by Debian's suffixed names or by the plain ones, or skips the test."""
    for pattern in (f"{{}}.{family}", "{}"):
        if shutil.which(pattern.format("mpirun")) and shutil.which(pattern.format("mpicc")):
            mpi = _identify(pattern)
            if mpi.family == family:
                return mpi
    pytest.skip(f"{family} is not installed; scripts/setup installs it")


@cache
def mpi_at(prefix: Path) -> Mpi:
    return _identify(f"{prefix}/bin/{{}}", (f"-Wl,-rpath,{prefix}/lib",))


def _identify(tool_pattern: str, link_flags: tuple[str, ...] = ()) -> Mpi:
    banner = output_of(tool_pattern.format("mpirun"), "--version")
    family = "openmpi" if re.search("Open ?(MPI|RTE)", banner) else "mpich"
    version = re.search(r"\d+(\.\d+)+", banner)
    assert version, f"no version in {banner!r}"
    return Mpi(family, version[0], tool_pattern, link_flags)
