"""The report of a crashed job shows what it was doing, though no rule fired."""

from harness.hazards import HAZARDS, Program
from harness.report import Event

PROGRAM = Program(HAZARDS / "crash.c")


def test_a_crash_shows_the_last_calls_and_what_was_in_flight(pinwatch, builder, mpi):
    recording = pinwatch.record(PROGRAM.job(builder, mpi, "faulty"), status=None)
    report, text = recording.report(), recording.analyze().stdout
    assert recording.job.status != 0
    assert report.findings == []

    crashed = report["processes"][0]
    send, finished, receive = map(PROGRAM.line, ("open send", "finished send", "open receive"))
    assert not crashed["finished"]
    assert [Event(step).line for step in crashed["last_calls"]][-3:] == [send, finished, receive]
    assert [Event(step).line for step in crashed["in_flight"]] == [send, receive]
    in_flight = text[text.index("in flight:") :]
    assert f"crash.c:{send.number}" in in_flight
    assert f"crash.c:{receive.number}" in in_flight
