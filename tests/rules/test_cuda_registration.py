"""The rule stale-cuda-registration, against what the driver really copies."""

import pytest

from harness.denials import NO_MONITOR
from harness.guard import GUARD, remedies
from harness.on_hazard import WARN, warned_rules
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
    "late-unregister": ("release", "upload"),
    "discard-upload": ("discard", "upload"),
    "during-capture": ("release", "upload"),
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
    return lambda case, settings={}: pinwatch.record(
        program.with_arguments(case).with_env(settings | WARN)
    )


@pytest.mark.parametrize("case", STALE_COPIES)
def test_a_copy_through_old_pages_is_confirmed(record, case):
    release, use = STALE_COPIES[case]
    recording = record(case)
    assert recording.job.stdout == f"{case} STALE\n"
    # Only the data tells whether a file that is mapped again has brought its old pages back.
    assert warned_rules(recording.job) == ([] if case == "file-remap" else [RULE])
    report = recording.report()
    (finding,) = report.findings
    assert (finding["rule"], finding["level"], report.status) == (RULE, "confirmed", 1)
    assert finding.event("registration").line == marked(SOURCE, "register")
    assert finding.event("registration")["api"] == "cudaHostRegister"
    assert finding.event("use").line == marked(SOURCE, use)
    assert "cudaHostUnregister" in " ".join(finding["fixes"])
    if release:
        assert finding.event("release").line == marked(SOURCE, release)
    elif "pageable memory" in str(report["processes"][0]["watch"]["monitor_off"]):
        assert finding.event("release")["call"] == "unknown"
    else:
        assert finding.event("release")["call"] == "syscall instruction"
        assert finding.event("release").line.file == "raw_syscall.h"


def test_without_the_monitor_a_raw_release_has_no_line(record):
    (finding,) = record("raw-munmap-upload", NO_MONITOR).report().findings
    assert (finding["level"], finding.event("release")["call"]) == ("confirmed", "unknown")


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


def test_the_free_of_a_small_registered_block_is_seen(record):
    (finding,) = record("small-block-left").report().findings
    assert finding["rule"] == RULE
    assert finding.event("release").line == marked(SOURCE, "free-small")


@pytest.mark.parametrize("case", CORRECT)
def test_a_correct_program_is_silent(record, case):
    recording = record(case)
    assert recording.job.stdout == f"{case} ok\n"
    assert warned_rules(recording.job) == []
    recording.report().assert_silent()


@pytest.mark.parametrize("case", [*STALE_COPIES, "register-again"])
def test_under_the_guard_the_right_bytes_arrive(record, case):
    recording = record(case, GUARD)
    assert recording.job.stdout == f"{case} ok\n"
    report = recording.report()
    (finding,) = report.findings
    assert (finding["rule"], finding["level"], report.status) == (RULE, "latent", 0)
    assert remedies(report) == ({"renewed" if case == "discard-upload" else "unregistered"}, set())
    if release := STALE_COPIES.get(case, ["release"])[0]:
        assert finding.event("release").line == marked(SOURCE, release)


@pytest.mark.parametrize("case", [*CORRECT, "shrunk"])
def test_the_guard_breaks_no_program_that_worked(record, case):
    recording = record(case, GUARD)
    assert recording.job.stdout == f"{case} ok\n"
    report = recording.report()
    # The guard cannot know that the same file's pages will come back.
    repaired = {"unregistered"} if case == "same-file-remap" else set()
    assert (report.alarms, remedies(report)) == ([], (repaired, set()))


@pytest.mark.gpu
def test_it_is_confirmed_under_mpirun(pinwatch, real_driver, openmpi, store_trace):
    program = real_driver.program(SOURCE).with_arguments("munmap-upload")
    recording = pinwatch.record(openmpi.launch(program, ranks=1))
    assert recording.job.stdout == "munmap-upload STALE\n"
    assert recording.report().verdicts == {(RULE, "confirmed")}
    store_trace(recording, "registered")
