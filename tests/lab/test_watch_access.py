"""--watch-access over RDMA, where the adapter and the caches work on the private copies."""

import pytest

from harness.hazards import outcomes
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.selection import selected_values
from harness.source import marked
from harness.watching import ACCESS_PROGRAMS, WATCH, access_line, built

pytestmark = [pytest.mark.lab, pytest.mark.full]

CASES = ("in_a_loop", "by_memset")
# With any other level, openib finds no way to connect in the lab.
ONE_THREAD = "-DTHREAD_LEVEL=MPI_THREAD_SINGLE"


@pytest.fixture(scope="module")
def runs(request, lab, builder):
    def job(stack, variant):
        program = built(builder, mpi_of(stack), "early.c", ONE_THREAD)
        return Job(lab.launch(stack, program.with_arguments(variant, *CASES)).with_env(WATCH))

    stacks = selected_values(request, "stack")
    return lab.run({(it, how): job(it, how) for it in stacks for how in ("faulty", "corrected")})


@pytest.mark.parametrize("stack", CACHING_STACKS)
def test_a_load_and_a_store_get_their_lines(runs, stack):
    runs[stack, "faulty"].job.expect(0)
    lines = {access_line(finding) for finding in runs[stack, "faulty"].report().findings}
    assert lines == {marked(ACCESS_PROGRAMS / "early.c", f"{case} access") for case in CASES}


@pytest.mark.parametrize("stack", CACHING_STACKS)
def test_their_twins_are_unchanged_and_silent(runs, stack):
    assert outcomes(runs[stack, "corrected"].job.expect(0)) == dict.fromkeys(CASES, "ok")
    report = runs[stack, "corrected"].report()
    report.assert_silent()
    assert report["processes"][0]["cache"] == "on"
