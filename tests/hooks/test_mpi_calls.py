"""Each MPI call is recorded once, with the buffers that it touches and with its completion."""

from collections import Counter
from typing import NamedTuple

import pytest

from harness.mpi import FAMILIES, OTHER_MPIS, mpi_named
from harness.paths import MPI_PROGRAMS
from harness.process import Command

CALLS = MPI_PROGRAMS / "calls"
RANKS = 3
COLLECTIVES = ("rooted", "unrooted", "intercommunicator", "neighbourhood")
MPI_3 = ("point_to_point", "datatypes", "completion", "persistent", "one_sided", "io", "local")


def builds():
    """Each library, with each program in each of the forms that the library has calls for."""
    for library in FAMILIES + OTHER_MPIS:
        programs = MPI_3 + COLLECTIVES + (() if library == "openmpi" else ("mpi4",))
        forms = [(program, "") for program in programs]
        if library != "openmpi":
            forms += [("point_to_point", "SESSIONS")]
        if not library.startswith("openmpi"):
            forms += [(program, "LARGE_COUNT") for program in programs]
            forms += [("local", "SESSIONS")]
        for program, form in forms:
            is_quick = library in FAMILIES and (not form or program == "point_to_point")
            yield pytest.param(
                (library, program, form),
                id="-".join(filter(None, (library, program, form.lower()))),
                marks=() if is_quick else pytest.mark.full,
            )


class Buffer(NamedTuple):
    rank: int
    call: str
    access: str
    address: int
    length: int


@pytest.fixture(scope="module", params=builds())
def recording(request, pinwatch, builder):
    library, name, form = request.param
    mpi = mpi_named(library)
    macros = [form, "PERSISTENT_COLLECTIVES" if name in COLLECTIVES else ""]
    flags = [f"-D{macro}" for macro in macros if macro]
    program = builder.program(CALLS / f"{name}.c", CALLS / "expect.c", mpi=mpi, flags=flags)
    return pinwatch.record(mpi.launch(Command([program]), ranks=RANKS))


@pytest.fixture(scope="module")
def transfers(recording):
    return recording.events("transfer")


def announced(recording, keyword):
    texts = [(recording.cwd / f"expected.{rank}").read_text() for rank in range(RANKS)]
    lines = [line.split() for text in texts for line in text.splitlines()]
    return [words[1:] for words in lines if words[0] == keyword]


def expected_uses(recording):
    uses = {
        Buffer(int(rank), call, access, int(address, 16), int(length)): int(times)
        for rank, call, access, address, length, times in announced(recording, "expect")
    }
    assert {buffer.rank for buffer in uses} == set(range(RANKS))
    return uses


def recorded_counts(transfers, field):
    """Sums `started` or `finished` for each buffer."""
    counts: Counter[Buffer] = Counter()
    for event in transfers:
        access = "write" if event["access"] == "read-write" else event["access"]
        buffer = Buffer(event["rank"], event["call"], access, event.address, event["length"])
        counts[buffer] += event[field]
    return dict(counts)


def test_exactly_the_touched_buffers_are_recorded_once_for_each_use(recording, transfers):
    assert recorded_counts(transfers, "started") == expected_uses(recording)


def test_each_completion_is_seen_in_time(recording, transfers):
    abandoned = {(int(rank), int(at, 16)) for rank, at in announced(recording, "abandoned")}
    awaited = {
        buffer: times
        for buffer, times in expected_uses(recording).items()
        if (buffer.rank, buffer.address) not in abandoned
    }
    finished = recorded_counts(transfers, "finished")
    assert {buffer: finished.get(buffer) for buffer in awaited} == awaited

    by_address = {(event["rank"], event.address): event for event in transfers}
    for rank, *addresses in announced(recording, "over"):
        use, marker = (by_address[int(rank), int(address, 16)] for address in addresses)
        assert use["last"] < marker["seq"], use


def test_exactly_the_allocations_of_the_library_are_recorded(recording):
    recorded = [
        [str(event["rank"]), event["call"], event["address"], str(event["length"])]
        for event in recording.events("allocation")
        if event["call"].startswith("MPI_")
    ]
    assert sorted(recorded) == sorted(announced(recording, "allocated"))


def test_a_correct_program_is_silent(recording):
    recording.report().assert_silent()
