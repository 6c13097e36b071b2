"""Freeing an active receive is a missing wait, unless the program learns of its end otherwise."""

import pytest

from harness.hazards import HAZARDS, Program

PROGRAM = Program(HAZARDS / "freed_request.c")


def test_a_receive_that_nothing_can_vouch_for_is_latent(pinwatch, builder, mpi):
    (finding,) = pinwatch.record(PROGRAM.job(builder, mpi, "faulty")).report().findings
    assert (finding["rule"], finding["level"]) == ("unfinished-request", "latent")
    for role in ("transfer", "abandonment"):
        assert finding.event(role).line == PROGRAM.line(role)


@pytest.mark.parametrize("variant", ["answered", "cancelled"])
def test_an_answered_or_cancelled_one_is_silent(pinwatch, builder, mpi, variant):
    pinwatch.record(PROGRAM.job(builder, mpi, variant)).report().assert_silent()
