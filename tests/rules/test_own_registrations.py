"""A program that calls verbs itself, on a mock adapter that can page on demand."""

import pytest

from harness.hazards import VERBS_PROGRAMS, VERIFY, Program, outcomes

PROGRAM = Program(VERBS_PROGRAMS / "registrations.c", VERBS_PROGRAMS / "mock_verbs.c")


def test_a_pinned_registration_goes_stale_and_no_cache_is_blamed(pinwatch, builder, openmpi):
    job = PROGRAM.job(builder, openmpi, "faulty", "pinned")
    (finding,) = pinwatch.record(job).report().findings
    assert (finding["rule"], finding["level"]) == ("stale-registration", "confirmed")
    assert finding.event("registration").line == PROGRAM.line("registration")
    assert finding.event("release").line == PROGRAM.line("release")
    assert finding["fault"].startswith("the bug is in the program")


def test_a_limit_that_a_retry_gets_past_is_latent(pinwatch, builder, openmpi):
    job = PROGRAM.job(builder, openmpi, "faulty", "retried")
    (finding,) = pinwatch.record(job).report().findings
    assert (finding["rule"], finding["level"]) == ("memlock-limit", "latent")
    assert finding.event("registration").line == PROGRAM.line("denied")


@pytest.mark.parametrize("settings", [{}, VERIFY], ids=["plain", "verify"])
def test_on_demand_paging_and_other_correct_uses_are_silent(pinwatch, builder, openmpi, settings):
    recording = pinwatch.record(PROGRAM.job(builder, openmpi, "corrected").with_env(settings))
    assert set(outcomes(recording.job).values()) == {"ok"}
    assert any(event["on_demand"] for event in recording.events("registration"))
    recording.report().assert_silent()
