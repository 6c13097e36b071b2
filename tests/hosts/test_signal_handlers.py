"""A traced call from a signal handler harms neither the job nor its trace."""

import pytest

from harness.paths import MPI_PROGRAMS
from harness.source import marked

SOURCE = MPI_PROGRAMS / "hosts/interrupted.c"


@pytest.mark.parametrize("call", ["send", "copy"])
def test_a_hot_loop_is_counted_right_however_often_it_is_interrupted(
    pinwatch, builder, standin, mpich, call
):
    library = builder.library(MPI_PROGRAMS / "hosts/reentrant_send.c", mpi=mpich)
    program = standin.program(SOURCE, mpi=mpich, flags=[library]).with_arguments(call)
    # The program checks its own results.
    recording = pinwatch.record(mpich.launch(program, ranks=1))
    assert "pinwatch: warning" not in recording.job.stderr
    sends, handled = map(int, recording.job.stdout.split())

    transfers = recording.events("transfer")
    in_loop = [it for it in transfers if it.line == marked(SOURCE, "loop")]
    for tally in ("started", "finished"):
        assert sum(transfer[tally] for transfer in in_loop) == sends
    # A call that interrupts the tracer itself may go unrecorded, but not half recorded.
    assert [it for it in transfers if it["started"] != it["finished"]] == []
    from_handler = [it for it in transfers if it["site"]["function"] == "call_from_handler"]
    for address in {it.address for it in from_handler}:
        assert sum(it["started"] for it in from_handler if it.address == address) <= handled

    (finding,) = recording.report().findings
    assert finding["rule"] == "freed-in-flight"
    assert finding.event("release").line == marked(SOURCE, "free")
