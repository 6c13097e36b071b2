"""An installed MPI library: its compiler wrappers and its launcher."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pytest

from harness.paths import ROOT, SCRIPTS
from harness.process import Command, Word, output_of, run

FAMILIES = ("openmpi", "mpich")
"""Debian's libraries."""
OTHER_MPIS = ("openmpi5", "mpich5", "mpich5-abi", "mvapich4", "intel", "intel-abi")
"""Those that scripts/install-mpi fetches. `-abi` builds programs for the standard ABI."""
EVERY_MPI = (*FAMILIES, *(pytest.param(name, marks=pytest.mark.full) for name in OTHER_MPIS))
"""Test parameters, for `mpi_named`."""

WRAPPERS = {"c": "mpicc", "c++": "mpicxx", "fortran": "mpifort"}
# Wrappers from a relocated prefix name compilers that exist only where they were built.
_SYSTEM_COMPILERS = {
    f"{family}_{variable}": compiler
    for family in ("OMPI", "MPICH")
    for variable, compiler in (("CC", "gcc"), ("CXX", "g++"), ("FC", "gfortran"))
}


@dataclass(frozen=True)
class Mpi:
    family: str
    """The kind of launcher: "openmpi", or "mpich" for Hydra."""
    title: str
    """The library as a report names it."""
    tool_pattern: str
    """Gives a tool's path when formatted with its plain name."""
    link_flags: tuple[str, ...] = ()
    wrapper_flags: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def version(self) -> str:
        return self.title.split()[-1]

    def tool(self, name: str, *arguments: Word) -> Command:
        return Command([self.tool_pattern.format(name), *arguments], self.env)

    def library(self) -> Path:
        """The shared library that its C programs are linked with."""
        words = run(self.compiler("c").with_arguments("-show")).expect(0).stdout.split()
        name = next(word[2:] for word in words if word in ("-lmpi", "-lmpich"))
        directories = (Path(word[2:].strip('"')) for word in words if word.startswith("-L"))
        return next(path for it in directories if (path := it / f"lib{name}.so").exists())

    def compiler(self, language: str) -> Command:
        return self.tool(WRAPPERS[language], *self.wrapper_flags).with_env(_SYSTEM_COMPILERS)

    def launch(self, program: Command, *options: str, ranks: int = 2) -> Command:
        launcher = self.tool("mpirun", "-n", str(ranks), *options)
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
            mpi = _identify(pattern, {})
            if mpi.family == family:
                return mpi
    pytest.skip(f"{family} is not installed; scripts/setup installs it")


@cache
def mpi_named(name: str) -> Mpi:
    """One of FAMILIES, or of OTHER_MPIS, which is installed if need be."""
    if name in FAMILIES:
        return system_mpi(name)
    library = name.removesuffix("-abi")
    output_of(SCRIPTS / "install-mpi", library, timeout=1800)
    prefix = (ROOT / "target/mpi" / library).resolve()
    # Intel's scripts find their own tools through these.
    env = {"I_MPI_ROOT": str(prefix), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    mpi = _identify(f"{prefix}/bin/{{}}", env if library == "intel" else {})
    return replace(
        mpi,
        link_flags=(f"-Wl,-rpath,{prefix}/lib",),
        wrapper_flags=() if name == library else ("-mpi-abi",),
    )


def _identify(tool_pattern: str, env: Mapping[str, str]) -> Mpi:
    banner = run(Command([tool_pattern.format("mpirun"), "--version"], env)).expect(0).stdout
    if "mvapich" in banner:
        # Its launcher gives the version of the MPICH that it is made from.
        banner = output_of(tool_pattern.format("mpichversion"))
    names = {"Open ?(MPI|RTE)": "Open MPI", "^Intel": "Intel MPI", "^MVAPICH": "MVAPICH"}
    name = next((name for sign, name in names.items() if re.search(sign, banner)), "MPICH")
    version = re.search(r"\d+(\.\d+)+", banner)
    assert version, f"no version in {banner!r}"
    family = "openmpi" if name == "Open MPI" else "mpich"
    return Mpi(family, f"{name} {version[0]}", tool_pattern, env=env)


def mpi4py_command(mpi: Mpi, script: Path, scratch: Path, *libraries: Path) -> Command:
    """Runs a script with mpi4py's wheel on `mpi`. `libraries` are further directories to search."""
    # The wheel knows each family's library by one name.
    name = "libmpi.so.40" if mpi.family == "openmpi" else "libmpi.so.12"
    (scratch / name).symlink_to(mpi.library())
    path = (*libraries, scratch, mpi.library().parent)
    env = {"LD_LIBRARY_PATH": ":".join(map(str, path)), "MPI4PY_MPIABI": mpi.family}
    return Command([sys.executable, script], env)
