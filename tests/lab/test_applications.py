"""Real programs over RDMA with a registration cache: the same results, and no finding."""

import pytest

from harness import applications
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.selection import selected_values

pytestmark = [pytest.mark.lab, pytest.mark.full]

RESULTS = {"netpipe": applications.netpipe_results, "lammps": applications.lammps_results}
# Debian builds LAMMPS for Open MPI only.
SETUPS = [
    (name, stack)
    for name in RESULTS
    for stack in CACHING_STACKS
    if (name, stack) != ("lammps", "mpich")
]


@pytest.fixture(scope="module")
def runs(request, lab, work):
    def command(name, stack):
        if name == "netpipe":
            return lab.launch(stack, applications.netpipe(mpi_of(stack), 1 << 20))
        return lab.launch(stack, applications.lammps(work, cells=10, steps=20))

    return lab.run(
        {
            (setup, traced): Job(command(*setup), traced)
            for setup in selected_values(request, "setup")
            for traced in (False, True)
        }
    )


@pytest.mark.parametrize("setup", SETUPS, ids="-".join)
def test_the_results_are_the_same(runs, setup):
    untraced, traced = (
        RESULTS[setup[0]](runs[setup, traced].job.expect(0), runs[setup, traced].cwd)
        for traced in (False, True)
    )
    assert untraced == traced


@pytest.mark.parametrize("setup", SETUPS, ids="-".join)
def test_there_is_no_finding(runs, setup):
    recording = runs[setup, True]
    report = recording.report()
    report.assert_silent()
    assert report["processes"][0]["cache"] == "on"
    registered = {event.address for event in recording.events("registration")}
    assert len(registered) > 2
