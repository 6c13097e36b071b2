"""Near misses over RDMA, with a cache on, that must give right data and no finding."""

import pytest

from harness.cuda import RAW_OVERLAY
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.paths import MPI_PROGRAMS
from harness.selection import selected_values

pytestmark = pytest.mark.lab

CASES = (
    "small-message",
    "large-receive-of-small-message",
    "outgrown-registration",
    "fresh-beside-old",
    "live-neighbour",
    "mremap-partly-registered",
)
SETUPS = [
    pytest.param(
        (stack, work_requests),
        id=f"{stack}-{work_requests}",
        marks=() if work_requests == "visible" or stack == "openib" else pytest.mark.full,
    )
    for work_requests in ("visible", "hidden")
    for stack in CACHING_STACKS
]


@pytest.fixture(scope="module")
def runs(request, lab, standin):
    def job(stack, work_requests):
        program = standin.program(MPI_PROGRAMS / "no_alarm.c", mpi=mpi_of(stack))
        command = lab.launch(stack, program.with_arguments(*CASES))
        hide = {"PINWATCH_WORK_REQUESTS": "0"} if work_requests == "hidden" else {}
        return Job(command.with_env({**RAW_OVERLAY, **hide}))

    return lab.run({setup: job(*setup) for setup in selected_values(request, "setup")})


@pytest.mark.parametrize("setup", SETUPS)
def test_the_data_is_right(runs, setup):
    assert runs[setup].job.expect(0).stdout.splitlines() == [f"{case} ok" for case in CASES]


@pytest.mark.parametrize("setup", SETUPS)
def test_there_is_no_finding(runs, setup):
    report = runs[setup].report()
    report.assert_silent()
    assert report["processes"][0]["cache"] == "on"
