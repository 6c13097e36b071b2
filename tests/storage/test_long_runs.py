"""The trace is bounded, yet an early hazard is not forgotten; what is dropped is told."""

import pytest

from harness import long_run
from harness.long_run import CALLS_TO_WRAP, SMALLEST_RING
from harness.process import run

MIB = 1 << 20


def sizes(recording):
    return [file.stat().st_size for file in recording.files()]


def test_hazards_are_found_after_the_ring_has_wrapped(pinwatch, standin, mpi):
    job = mpi.launch(long_run.program(standin, mpi, "faulty", 10 * CALLS_TO_WRAP))
    recording = pinwatch.record(job.with_env(SMALLEST_RING))
    assert "upload STALE" in recording.job.stdout
    assert sizes(recording) == [MIB, MIB]
    report = recording.report()
    long_run.assert_both_hazards_are_told(report)
    assert report["complete"]


@pytest.mark.full
def test_hazards_are_found_across_100_million_calls(pinwatch, standin, openmpi, tmp_path):
    job = openmpi.launch(long_run.program(standin, openmpi, "faulty", 100_000_000))
    run(pinwatch.wrap(job, "record", "-o", tmp_path), timeout=1800).expect(0)
    trace = pinwatch.trace(tmp_path)
    assert sizes(trace) == [64 * MIB, 64 * MIB]
    report = trace.report()
    long_run.assert_both_hazards_are_told(report)
    assert report["complete"]


def test_a_wrapped_ring_invents_nothing(pinwatch, standin, mpi):
    job = mpi.launch(long_run.program(standin, mpi, "cured", CALLS_TO_WRAP))
    recording = pinwatch.record(job.with_env(SMALLEST_RING))
    assert "STALE" not in recording.job.stdout
    assert sizes(recording) == [MIB, MIB]
    recording.report().assert_silent()


def test_a_ring_too_small_for_what_is_alive_says_so(pinwatch, standin, openmpi):
    job = openmpi.launch(long_run.program(standin, openmpi, "cured", 1000, pending=10_000))
    recording = pinwatch.record(job.with_env(SMALLEST_RING))
    assert recording.job.stdout == run(job).expect(0).stdout
    report = recording.report()
    assert (report.status, report["complete"], report.findings) == (3, False, [])
    assert "PINWATCH_MAX_MIB" in " ".join(report["incomplete"])


@pytest.mark.parametrize("setting", ["64M", "0", "5000"])
def test_a_cap_that_makes_no_sense_is_named_and_costs_nothing(pinwatch, standin, openmpi, setting):
    job = openmpi.launch(long_run.program(standin, openmpi, "cured", 10))
    recording = pinwatch.record(job.with_env({"PINWATCH_MAX_MIB": setting}))
    assert recording.job.stderr.count(f'PINWATCH_MAX_MIB is "{setting}"') == 1
    recording.report().assert_silent()
