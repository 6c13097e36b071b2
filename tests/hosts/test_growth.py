"""A job that keeps much alive is judged whole, or told which limit it has passed."""

import pytest

from harness.paths import MPI_PROGRAMS
from harness.process import Command


@pytest.fixture(scope="module")
def record(pinwatch, builder, mpich):
    program = Command([builder.program(MPI_PROGRAMS / "hosts/growth.c", mpi=mpich)])
    return lambda case, count, *wrapper: pinwatch.record(
        program.with_arguments(case, str(count)).under(*wrapper)
    )


@pytest.mark.parametrize("case", ["sends", "persistent"])
def test_up_to_the_limit_pending_requests_are_followed(record, case):
    record(case, 100_000).report().assert_silent()


def test_past_it_the_report_names_the_limit(record):
    report = record("sends", 101_000).report()
    assert report.status == 3
    assert "100,000 requests" in report["incomplete"][0]


def test_a_bug_under_endless_stacks_is_found(record):
    assert record("stacks", 100_000).report().verdicts == {("freed-in-flight", "confirmed")}


def test_with_little_address_space_the_job_runs_on(record):
    report = record("stacks", 100_000, "prlimit", f"--as={400 << 20}").report()
    assert report.verdicts == {("freed-in-flight", "confirmed")}
