"""Counting a repeated call in an earlier record loses neither a call nor a fault."""

import pytest

from harness.long_run import SMALLEST_RING
from harness.paths import MPI_PROGRAMS
from harness.source import marked

SOURCE = MPI_PROGRAMS / "hot_loop.c"
ROUNDS = 10_000
FAULTS = {
    "freed": ("freed-in-flight", {"transfer": "send", "release": "free"}),
    "freed-by-thread": ("freed-in-flight", {"transfer": "send", "release": "free"}),
    "freed-after-eviction": ("freed-in-flight", {"transfer": "send", "release": "free"}),
    "overlap-by-thread": ("overlapping-buffers", {"transfer": "first", "use": "second"}),
    "overlap": ("overlapping-buffers", {"transfer": "first", "use": "second"}),
    "unfinished": ("unfinished-request", {"transfer": "receive"}),
    "released": ("stale-registration", {"use": "send"}),
    "unwaited": ("unsynchronized-gpu-work", {"use": "send"}),
}


@pytest.fixture
def record(pinwatch, standin, mpi):
    program = standin.program(SOURCE, mpi=mpi)

    def record(case):
        job = mpi.launch(program.with_arguments(case), ranks=1)
        return pinwatch.record(job.with_env(SMALLEST_RING) if "eviction" in case else job)

    return record


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_in_the_last_round_is_found(record, case):
    rule, marks = FAULTS[case]
    (finding,) = record(case).report().findings
    assert finding["rule"] == rule
    for role, mark in marks.items():
        assert finding.event(role).line == marked(SOURCE, mark)


@pytest.mark.parametrize(
    ("case", "call", "count"),
    [("none", "MPI", 6), ("polled-by-thread", "MPI", 6), ("waited", "cu", 2)],
)
def test_a_correct_loop_is_silent_and_every_call_is_counted(record, case, call, count):
    recording = record(case)
    recording.report().assert_silent()
    transfers = [it for it in recording.events("transfer") if it["call"].startswith(call)]
    for tally in ("started", "finished"):
        assert sum(transfer[tally] for transfer in transfers) == count * ROUNDS
