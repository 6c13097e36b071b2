"""A wait for one small send does not end the others that have the same request handle."""

import pytest

from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.source import marked

SOURCE = MPI_PROGRAMS / "hazards/shared_handle.c"


@pytest.mark.parametrize("between", ["send", "nobody", "copied"])
def test_a_free_in_flight_is_found_and_its_twin_is_silent(pinwatch, builder, mpi, between):
    def report(variant):
        program = Command([builder.program(SOURCE, mpi=mpi), between, variant])
        return pinwatch.record(mpi.launch(program, ranks=1)).report()

    report("fixed").assert_silent()
    (finding,) = report("bug").findings
    assert (finding["rule"], finding["level"]) == ("freed-in-flight", "confirmed")
    assert finding.event("transfer").line == marked(SOURCE, "send")
    assert finding.event("release").line == marked(SOURCE, "free")
