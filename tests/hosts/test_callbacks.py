"""A callback's calls are the program's, and an error handler may leave a call for good."""

import pytest

from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.source import marked

SOURCE = MPI_PROGRAMS / "hosts/callbacks.cpp"
CASES = ["wait-at-finalize", "generalized-request", "failed-persistent-wait"]
CASES += ["jump-from-send", "jump-from-isend", "jump-from-wait"]
CASES += ["exception-from-send", "exception-from-wait"]


@pytest.fixture(params=[["-O0"], ["-O2", "-D_FORTIFY_SOURCE=2"]], ids=["plain", "optimized"])
def report(request, pinwatch, builder, mpi):
    def report_of(*arguments):
        program = Command([builder.program(SOURCE, mpi=mpi, flags=request.param), *arguments])
        recording = pinwatch.record(mpi.launch(program, ranks=1))
        assert recording.job.stdout == "done\n"
        return recording.report()

    return report_of


@pytest.mark.parametrize("case", CASES)
def test_only_the_later_bug_is_found(report, case):
    report(case).assert_silent()
    (finding,) = report(case, "bug").findings
    assert finding["rule"] == "freed-in-flight"
    assert finding.event("release").line == marked(SOURCE, "free")
