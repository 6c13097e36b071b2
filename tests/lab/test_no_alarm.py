"""Near misses over RDMA, with a cache on, that must give right data and no alarm."""

import pytest

from harness.cuda import RAW_OVERLAY
from harness.hazards import VERIFY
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
    "kept-heap-pages",
    "trimmed-unused-part",
)
HIDDEN = {"PINWATCH_WORK_REQUESTS": "0"}
MODES = {"visible": {}, "hidden": HIDDEN, "verified": {**HIDDEN, **VERIFY}}
SETUPS = [
    pytest.param(
        (stack, mode),
        id=f"{stack}-{mode}",
        marks=()
        if mode == "visible" or (stack, mode) == ("openib", "hidden")
        else pytest.mark.full,
    )
    for mode in MODES
    for stack in CACHING_STACKS
    if mode != "verified" or stack in ("openib", "mpich")
]


@pytest.fixture(scope="module")
def runs(request, lab, standin):
    def job(stack, mode):
        program = standin.program(MPI_PROGRAMS / "no_alarm.c", mpi=mpi_of(stack))
        command = lab.launch(stack, program.with_arguments(*CASES))
        return Job(command.with_env({**RAW_OVERLAY, **MODES[mode]}))

    return lab.run({setup: job(*setup) for setup in selected_values(request, "setup")})


@pytest.mark.parametrize("setup", SETUPS)
def test_the_data_is_right(runs, setup):
    assert runs[setup].job.expect(0).stdout.splitlines() == [f"{case} ok" for case in CASES]


@pytest.mark.parametrize("setup", SETUPS)
def test_there_is_no_alarm(runs, setup):
    report = runs[setup].report()
    if setup[1] == "visible":
        report.assert_silent()
    else:
        # Only a work request could show that the small message was copied past the stale key.
        (finding,) = report.findings
        assert (finding["rule"], finding["level"]) == ("stale-registration", "latent")
        assert "copies a message of 64 bytes" in finding["missing_link"]
        assert (report["incomplete"], report.status) == ([], 0)
    assert report["processes"][0]["cache"] == "on"
