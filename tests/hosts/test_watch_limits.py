"""Past a limit of --watch-access, the job still gets its data, and the report names the limit."""

import pytest

from harness.hazards import outcomes
from harness.watching import WATCH, built


@pytest.fixture
def report_of(pinwatch, builder, mpich):
    def record(case, settings=None, wrapper=()):
        job = built(builder, mpich, "limits.c").with_arguments("corrected", case).under(*wrapper)
        recording = pinwatch.record(job.with_env(WATCH | (settings or {})))
        assert outcomes(recording.job) == {case: "ok"}
        return recording.report()

    return record


def test_buffers_with_no_room_for_a_copy_are_counted_as_unwatched(report_of):
    (process,) = report_of("many_pages", {"PINWATCH_WATCH_MIB": "1"})["processes"]
    counts = process["access_watch"]
    assert (counts["loads"], counts["copied"], counts["unwatched"]) == (3, 3, 17)
    assert any("PINWATCH_WATCH_MIB" in spot for spot in process["blind_spots"])


def test_the_copies_are_given_back_after_the_trace_has_stopped(report_of):
    report = report_of("many_requests", wrapper=("prlimit", f"--as={500 << 20}"))
    assert report["processes"][0]["access_watch"]["copied"] >= 20
    assert any("recording stopped early" in reason for reason in report["incomplete"])


@pytest.mark.full
def test_a_spin_that_no_sensor_sees_comes_to_an_end(report_of):
    (process,) = report_of("spin")["processes"]
    assert any("spinning" in spot for spot in process["blind_spots"])
