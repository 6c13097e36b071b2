"""A program may take the tracer's descriptors, memory or lock. It runs on, and the report knows."""

import pytest

from harness import filesystems
from harness.denials import NO_MONITOR
from harness.paths import CUDA_PROGRAMS, MPI_PROGRAMS
from harness.process import Command

WARNING = "pinwatch: warning:"


@pytest.fixture(params=[filesystems.tmpfs(65536), filesystems.RAMFS], ids=["mapped", "written"])
def record(request, pinwatch, standin):
    def record_case(case, env=None):
        program = standin.program(CUDA_PROGRAMS / "rough_host.c").with_arguments(case)
        recording = request.param.record(pinwatch, program.with_env(env or {}))
        assert recording.job.expect(0).stdout == f"{case} ok\n"
        return recording

    return record_case


@pytest.mark.parametrize("case", ["reuse-descriptors", "close-descriptors"])
@pytest.mark.parametrize("env", [{}, NO_MONITOR], ids=["monitor", "witnesses"])
def test_the_trace_goes_on_when_its_descriptor_is_reused(record, case, env):
    recording = record(case, env)
    assert WARNING not in recording.job.stderr
    assert len(recording.events("deregistration")) == 2010
    recording.report().assert_silent()


def test_a_witness_that_is_closed_unseen_leaves_a_gap(record):
    recording = record("close-descriptors-at-once", NO_MONITOR)
    assert len(recording.events("deregistration")) == 2010
    report = recording.report()
    assert (report.status, report.findings) == (3, [])
    (gap,) = report["incomplete"]
    assert "without a page witness" in gap


def test_a_buffer_that_no_descriptor_is_left_to_watch_is_a_gap(pinwatch, builder, mpich):
    program = Command([builder.program(MPI_PROGRAMS / "few_descriptors.c", mpi=mpich)])
    report = pinwatch.record(mpich.launch(program, ranks=1)).report("--as", "openmpi-4.1")
    assert (report.status, report.findings) == (3, [])
    assert any("page witness" in gap for gap in report["incomplete"])


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("exhaust-descriptors", "Too many open files"),
        ("exhaust-memory", "memory"),
        ("lower-file-size-limit", "File too large"),
        pytest.param("park-threads", "thread was stopped", marks=pytest.mark.full),
    ],
)
def test_a_trace_that_cannot_go_on_says_so(record, case, cause):
    recording = record(case)
    (warning,) = recording.job.stderr.splitlines()
    assert warning.startswith(WARNING)
    assert cause in warning
    report = recording.report()
    assert (report.status, report["complete"], report.findings) == (3, False, [])
