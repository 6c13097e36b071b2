"""The release-route program: its cases, and the cells that its output describes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from harness.build import Builder
from harness.mpi import Mpi
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.report import Finding

SOURCE = MPI_PROGRAMS / "release_routes.c"
BUFFER_BYTES = 1 << 20
PAGE_BYTES = 16384
"""The largest of the lab's machines."""

HOOKED_ROUTES = ("munmap", "free", "fixed", "madvise", "mremap", "shmdt", "deepbind", "trim")
"""These pass through a libc function that today's caches patch."""
UNHOOKED_ROUTES = (
    "syscall-munmap",
    "raw-munmap",
    "raw-fixed",
    "raw-madvise",
    "punch",
    "ftruncate",
    "raw-trim",
)
ROUTES = ("pool", *HOOKED_ROUTES, *UNHOOKED_ROUTES)


@dataclass(frozen=True)
class Cell:
    address: int
    verdict: str

    def holds(self, address: int) -> bool:
        return self.address // PAGE_BYTES * PAGE_BYTES <= address < self.address + BUFFER_BYTES

    def findings_among(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if any(map(self.holds, finding.addresses))]


def both_ways(routes: Iterable[str]) -> list[str]:
    return [f"{direction}:{route}" for route in routes for direction in ("send", "recv")]


def program(builder: Builder, mpi: Mpi, *cases: str) -> Command:
    plugin = builder.library(MPI_PROGRAMS / "deepbind_plugin.c")
    executable = builder.program(SOURCE, mpi=mpi, flags=["-ldl"])
    return Command([executable, *cases], {"LD_LIBRARY_PATH": str(plugin.parent)})


def parse_cells(stdout: str) -> dict[str, Cell]:
    addresses = dict(re.findall(r"^(\S+) at (0x\w+)$", stdout, re.MULTILINE))
    verdicts = re.findall(r"^(\S+) (ok|CORRUPT)$", stdout, re.MULTILINE)
    return {case: Cell(int(addresses[case], 16), verdict) for case, verdict in verdicts}
