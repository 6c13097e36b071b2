"""Real programs from Debian: how to run each, and what its results are."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from harness import extras
from harness.mpi import Mpi
from harness.paths import ROOT
from harness.process import Command, Result, run

INPUTS = ROOT / "tests/programs/applications"


def lammps(work: Path, cells: int, steps: int) -> Command:
    extras.install("lammps")
    script = shutil.copyfile(INPUTS / "lammps.in", work / "lammps.in")
    return Command(["lmp", "-in", script, "-var", "cells", str(cells), "-var", "steps", str(steps)])


def lammps_results(job: Result, cwd: Path) -> tuple[list[str], str]:
    """The thermodynamic table, and every atom's position and velocity to the last bit."""
    table = re.findall(r"^ +\d+(?: +[-.\de]+){4} *$", job.stdout, re.MULTILINE)
    assert len(table) > 1, job
    return table, (cwd / "atoms.txt").read_text()


def netpipe(mpi: Mpi, largest: int, *options: str) -> Command:
    flavour = {"openmpi": "openmpi", "mpich": "mpich2"}[mpi.family]
    extras.install(f"netpipe-{flavour}")
    return Command([f"NP{flavour}", "-i", "-n", "5", "-u", str(largest), *options])


def netpipe_results(job: Result, cwd: Path) -> list[str]:
    """The sizes that passed the integrity check, which ends the job at the first that fails."""
    assert "Integrity check passed" in job.stderr, job
    assert "Integrity check failed" not in job.stderr + job.stdout, job
    return (cwd / "np.out").read_text().splitlines()


def gromacs(work: Path) -> Command:
    extras.install("gromacs")
    directory = work / "gromacs"
    directory.mkdir(exist_ok=True)
    shutil.copyfile(INPUTS / "water.top", directory / "topol.top")
    gmx = Command(["gmx", "-quiet", "-nobackup"])
    for step in (
        ("solvate", "-cs", "-box", "4", "-o", "conf.gro", "-p"),
        ("grompp", "-f", INPUTS / "water.mdp"),
    ):
        run(gmx.with_arguments(*step), cwd=directory).expect(0)
    repeatable = ("-reprod", "-dlb", "no", "-notunepme", "-ntomp", "1", "-pin", "off")
    return Command(["gmx_mpi", "-quiet", "mdrun", "-s", directory / "topol.tpr", *repeatable])


def gromacs_results(_job: Result, cwd: Path) -> tuple[str, bytes]:
    return (cwd / "confout.gro").read_text(), (cwd / "ener.edr").read_bytes()


def hpcc() -> Command:
    """Reads its sizes from the working directory, line by line."""
    extras.install("hpcc")
    return Command(["hpcc"]).under(
        "sh",
        "-c",
        'cp "$0" hpccinf.txt.$$ && mv hpccinf.txt.$$ hpccinf.txt && exec "$@"',
        INPUTS / "hpccinf.txt",
    )


def hpcc_results(_job: Result, cwd: Path) -> dict[str, str]:
    """The verdict, and the error counts of the parts that do not seed themselves by the clock."""
    summary = dict(re.findall(r"^(\w+)=(.*)$", (cwd / "hpccoutf.txt").read_text(), re.MULTILINE))
    assert summary["Success"] == "1"
    return {key: value for key, value in summary.items() if re.search("norm|Errors$|residual", key)}
