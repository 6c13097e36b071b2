"""The rule stale-cuda-registration, against what the driver really copies."""

import pytest

from harness.paths import CUDA_PROGRAMS
from harness.source import marked

SOURCE = CUDA_PROGRAMS / "registered.c"
RULE = "stale-cuda-registration"

# The marks of each case's release and use. A raw release has no line.
STALE_COPIES = {
    "munmap-upload": ("release", "upload"),
    "munmap-download": ("release", "download"),
    "free-upload": ("free", "upload"),
    "trim-upload": ("free", "upload"),
    "raw-munmap-upload": (None, "upload"),
    "async-upload": ("release", "async"),
    "2d-upload": ("release", "2d"),
    "file-remap": ("release", "upload"),
}
CORRECT = (
    "unregister-first",
    "cycles",
    "same-file-remap",
    "free-at-exit",
    "reset-then-reuse",
    "failed-probes",
)


@pytest.fixture(params=["static", "shared"])
def record(request, pinwatch, cuda):
    program = cuda.program(SOURCE, runtime=request.param)
    return lambda case: pinwatch.record(program.with_arguments(case))


@pytest.mark.parametrize("case", STALE_COPIES)
def test_a_copy_through_old_pages_is_confirmed(record, case):
    release, use = STALE_COPIES[case]
    recording = record(case)
    assert recording.job.stdout == f"{case} STALE\n"
    report = recording.report()
    (finding,) = report.findings
    assert (finding["rule"], finding["level"], report.status) == (RULE, "confirmed", 1)
    assert finding.event("registration").line == marked(SOURCE, "register")
    assert finding.event("registration")["api"] == "cudaHostRegister"
    assert finding.event("use").line == marked(SOURCE, use)
    assert "cudaHostUnregister" in " ".join(finding["fixes"])
    if release:
        assert finding.event("release").line == marked(SOURCE, release)
    else:
        assert finding.event("release")["call"] == "unknown"


def test_a_refused_second_registration_is_explained(record):
    recording = record("register-again")
    assert recording.job.stdout == "register-again error 712\n"
    (finding,) = recording.report().findings
    assert (finding["rule"], finding["level"]) == (RULE, "confirmed")
    assert finding.event("release").line == marked(SOURCE, "release")
    assert finding.event("use").line == marked(SOURCE, "register-again")


def test_a_stale_registration_that_nothing_uses_raises_no_alarm(record):
    recording = record("released-unused")
    assert recording.job.stdout == "released-unused ok\n"
    report = recording.report()
    assert (report.alarms, report.status) == ([], 0)


@pytest.mark.parametrize("case", CORRECT)
def test_a_correct_program_is_silent(record, case):
    recording = record(case)
    assert recording.job.stdout == f"{case} ok\n"
    recording.report().assert_silent()


@pytest.mark.gpu
def test_it_is_confirmed_under_mpirun(pinwatch, real_driver, openmpi, store_trace):
    program = real_driver.program(SOURCE).with_arguments("munmap-upload")
    recording = pinwatch.record(openmpi.launch(program, ranks=1))
    assert recording.job.stdout == "munmap-upload STALE\n"
    assert recording.report().verdicts == {(RULE, "confirmed")}
    store_trace(recording, "registered")
