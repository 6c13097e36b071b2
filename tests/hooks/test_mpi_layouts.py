"""A derived datatype's recorded layout is, byte by byte, what the library itself touches."""

import pytest

from harness.mpi import EVERY_MPI, OTHER_MPIS, mpi_named
from harness.paths import MPI_PROGRAMS
from harness.process import Command

SEED = 1
TYPES = 400
CONSTRUCTORS = 11
WITH_LARGE_COUNTS = (
    "mpich",
    *(pytest.param(name, marks=pytest.mark.full) for name in OTHER_MPIS if name != "openmpi5"),
)


def recorded_bytes(transfer):
    whole = {"offset": 0, "length": transfer["length"], "count": 1, "stride": 0}
    return {
        run["offset"] + block * run["stride"] + byte
        for run in transfer["layout"] or [whole]
        for block in range(run["count"])
        for byte in range(run["length"])
    }


def changed_bytes(runs):
    pairs = (map(int, run.split("+")) for run in runs)
    return {offset + byte for offset, length in pairs for byte in range(length)}


def check_random_types(pinwatch, builder, mpi, *flags):
    program = builder.program(MPI_PROGRAMS / "calls/layouts.c", mpi=mpi, flags=flags)
    recording = pinwatch.record(mpi.launch(Command([program, str(SEED), str(TYPES)]), ranks=1))
    unpacked = {e.address: e for e in recording.events("transfer") if e["access"] == "write"}
    lines = [line.split() for line in (recording.cwd / "changed").read_text().splitlines()]
    assert len(lines) == TYPES
    used = {name for _, recipe, *_ in lines for name in recipe.split(",") if name}
    assert len(used) == CONSTRUCTORS

    if mpi.title.startswith("Intel"):
        # It unpacks some distributed arrays to other bytes than the rest of the libraries do.
        lines = [line for line in lines if "darray" not in line[1]]
    wrong = []
    for address, recipe, *runs in lines:
        transfer, changed = unpacked.get(int(address, 16)), changed_bytes(runs)
        recorded = transfer and (recorded_bytes(transfer), transfer["length"])
        if recorded != (changed, max(changed) + 1):
            wrong.append((recipe, runs, transfer and transfer["layout"]))
    assert wrong == []


@pytest.mark.parametrize("library", EVERY_MPI)
def test_random_nested_types(pinwatch, builder, library):
    check_random_types(pinwatch, builder, mpi_named(library))


@pytest.mark.parametrize("library", WITH_LARGE_COUNTS)
def test_random_types_from_the_large_count_constructors(pinwatch, builder, library):
    check_random_types(pinwatch, builder, mpi_named(library), "-DLARGE_COUNT")
