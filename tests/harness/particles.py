"""The particle example: how to build it, and the story that a finding about it must tell."""

from __future__ import annotations

from harness.cuda import Cuda, Runtime
from harness.mpi import Mpi
from harness.paths import PARTICLES
from harness.process import Command
from harness.report import Report
from harness.source import first_containing

FAULTY_HALO = "halo.c"
CURED_HALOS = ("halo_keep.c", "halo_register.c")
RIGHT_DATA = "particles: ok"
WRONG_DATA = "particles: WRONG"


def program(cuda: Cuda, mpi: Mpi, halo: str = FAULTY_HALO, runtime: Runtime = "static") -> Command:
    return cuda.program(PARTICLES / "particles.c", PARTICLES / halo, mpi=mpi, runtime=runtime)


def assert_tells_the_story(report: Report, second_role: str) -> None:
    """Checks that both halo buffers are reported, each step at its own line of the example.

    `second_role` is "registration" where the job ran over RDMA, and otherwise "first-use".
    """
    halo, main = PARTICLES / FAULTY_HALO, PARTICLES / "particles.c"
    stories = set()
    for finding in report.findings:
        assert finding.roles == ["allocation", second_role, "release", "reallocation", "use"]
        assert finding["ranks"] == [0, 1]
        allocation, second, release, reallocation, use = map(finding.event, finding.roles)
        assert (allocation["api"], allocation["call"]) == ("cudaHostAlloc", "cuMemHostAlloc")
        assert (release["api"], release["call"]) == ("cudaFreeHost", "cuMemFreeHost")
        assert release["site"]["function"] == "resize_halo"
        assert second["site"]["function"] == "exchange_halo"
        stories.add((allocation.line, release.line, reallocation.line, use.line))

    def story(buffer: str, transfer: str) -> tuple:
        allocation = first_containing(halo, f"cudaHostAlloc(&halo->{buffer}")
        release = first_containing(halo, f"cudaFreeHost(halo->{buffer}")
        return allocation, release, allocation, first_containing(main, transfer)

    assert stories == {story("outgoing", "MPI_Isend("), story("incoming", "MPI_Irecv(")}
