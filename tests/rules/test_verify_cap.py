"""Past its cap, --verify still proves corruption, or says that it could not."""

import pytest

from harness.hazards import HAZARDS, VERIFY, Program, outcomes

PROGRAM = Program(HAZARDS / "many_messages.c", HAZARDS / "saboteur.c")


@pytest.fixture
def report_of(pinwatch, builder, openmpi):
    def record(variant, *cases):
        job = PROGRAM.job(builder, openmpi, variant, *cases)
        recording = pinwatch.record(job.with_env({**VERIFY, "PINWATCH_VERIFY_MIB": "1"}))
        assert outcomes(recording.job)[cases[0]] == ("WRONG" if variant == "faulty" else "ok")
        assert len(recording.events("message")) == 2 * 8192
        return recording.report()

    return record


def test_a_cap_that_is_no_number_gets_a_warning(pinwatch, builder, openmpi):
    job = PROGRAM.job(builder, openmpi, "faulty", "late")
    recording = pinwatch.record(job.with_env({**VERIFY, "PINWATCH_VERIFY_MIB": "lots"}))
    assert 'PINWATCH_VERIFY_MIB is "lots"' in recording.job.stderr
    assert [finding.roles for finding in recording.report().findings] == [["send", "receive"]]


def test_sound_messages_are_silent(report_of):
    report_of("corrected", "late").assert_silent()


def test_a_message_before_the_cap_is_named(report_of):
    (finding,) = report_of("faulty", "early").findings
    assert (finding["rule"], finding["count"]) == ("corrupt-message", 1)
    assert finding.roles == ["send", "receive"]


def test_a_message_past_the_cap_is_proven_by_the_sums(report_of):
    (finding,) = report_of("faulty", "late").findings
    assert (finding["rule"], finding["level"]) == ("corrupt-message", "confirmed")
    assert (finding["ranks"], finding.roles) == ([0, 1], [])
    assert "PINWATCH_VERIFY_MIB" in " ".join(finding["fixes"])


def test_sums_that_cannot_be_compared_leave_the_trace_incomplete(report_of):
    report = report_of("faulty", "late", "uncounted")
    assert (report.findings, report.status) == ([], 3)
    assert "PINWATCH_VERIFY_MIB" in " ".join(report["incomplete"])
