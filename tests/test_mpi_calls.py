"""Each MPI call is recorded once, with the buffers that it touches and with its completion."""

from collections import Counter
from typing import NamedTuple

import pytest

from harness.paths import MPI_PROGRAMS
from harness.process import Command

CALLS = MPI_PROGRAMS / "calls"
PROGRAMS = (
    "point_to_point",
    "datatypes",
    "completion",
    "persistent",
    "rooted",
    "unrooted",
    "intercommunicator",
    "neighbourhood",
)
RANKS = 3
PERSISTENT_ROUNDS = 3


class Buffer(NamedTuple):
    rank: int
    call: str
    access: str
    address: int
    length: int


@pytest.fixture(scope="module", params=PROGRAMS)
def recording(request, pinwatch, builder, mpi):
    program = builder.program(CALLS / f"{request.param}.c", CALLS / "expect.c", mpi=mpi)
    return pinwatch.record(mpi.launch(Command([program]), ranks=RANKS))


def announced(recording, keyword):
    texts = [(recording.cwd / f"expected.{rank}").read_text() for rank in range(RANKS)]
    lines = [line.split() for text in texts for line in text.splitlines()]
    return [words[1:] for words in lines if words[0] == keyword]


def expected_buffers(recording):
    buffers = {
        Buffer(int(rank), call, access, int(address, 16), int(length))
        for rank, call, access, address, length in announced(recording, "expect")
    }
    assert {buffer.rank for buffer in buffers} == set(range(RANKS))
    return buffers


def recorded_counts(recording, field):
    """Sums `started` or `finished` for each buffer."""
    counts: Counter[Buffer] = Counter()
    for event in recording.events("transfer"):
        access = "write" if event["access"] == "read-write" else event["access"]
        buffer = Buffer(event["rank"], event["call"], access, event.address, event["length"])
        counts[buffer] += event[field]
    return dict(counts)


def times_used(buffer):
    return PERSISTENT_ROUNDS if buffer.call.endswith("_init") else 1


def test_exactly_the_touched_buffers_are_recorded(recording):
    assert set(recorded_counts(recording, "started")) == expected_buffers(recording)


def test_each_use_is_counted_once(recording):
    started = recorded_counts(recording, "started")
    assert started == {buffer: times_used(buffer) for buffer in expected_buffers(recording)}


def test_each_completion_is_seen(recording):
    abandoned = {(int(rank), int(at, 16)) for rank, at in announced(recording, "abandoned")}
    awaited = [b for b in expected_buffers(recording) if (b.rank, b.address) not in abandoned]
    finished = recorded_counts(recording, "finished")
    assert {b: finished.get(b) for b in awaited} == {b: times_used(b) for b in awaited}


def test_a_correct_program_is_silent(recording):
    recording.report().assert_silent()
