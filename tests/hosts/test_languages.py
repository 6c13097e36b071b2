"""From every language, a call is recorded once and reported at the user's own line."""

from collections import Counter

import pytest

from harness.mpi import FAMILIES, OTHER_MPIS, mpi4py_command, mpi_named
from harness.paths import MPI_PROGRAMS
from harness.source import marked

LANGUAGES = MPI_PROGRAMS / "languages"
BINDINGS = ("MPIF_H", "USE_MPI", "USE_MPI_F08")
# mpif.h declares constants that go unused, and no interfaces.
LENIENT_FORTRAN = ("-Wno-unused-parameter", "-ffree-line-length-none")
CASES = [
    *((library, language) for library in FAMILIES for language in ("c++", *BINDINGS, "python")),
    *(
        pytest.param((library, "python"), marks=pytest.mark.full)
        for library in OTHER_MPIS
        if not library.endswith("-abi")
    ),
]


def build(standin, library, language, scratch):
    """The source, and the command that runs it."""
    mpi = mpi_named(library)
    if language == "c++":
        return LANGUAGES / "resize.cc", standin.program(LANGUAGES / "resize.cc", mpi=mpi)
    if language in BINDINGS:
        source = LANGUAGES / "resize.F90"
        return source, standin.program(source, mpi=mpi, flags=[f"-D{language}", *LENIENT_FORTRAN])
    source = LANGUAGES / "resize.py"
    return source, mpi4py_command(mpi, source, scratch, standin.directory)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, pinwatch, standin, tmp_path_factory):
    library, language = request.param
    source, program = build(standin, library, language, tmp_path_factory.mktemp("mpi"))
    recording = pinwatch.record(mpi_named(library).launch(program))
    assert recording.job.stdout == "total 12\n"
    return source, recording


def test_each_call_is_recorded_once_at_its_own_line(case):
    source, recording = case
    started: Counter[tuple] = Counter()
    finished: Counter[tuple] = Counter()
    for event in recording.events("transfer", options=("--rank", "0")):
        line = next((line for line in event.stack_lines if line and line.file == source.name), None)
        # mpi4py prefers the large-count forms.
        call = event["call"].removesuffix("_c")
        started[call, line] += event["started"]
        finished[call, line] += event["finished"]
    assert started == {
        ("MPI_Irecv", marked(source, "receive")): 2,
        ("MPI_Send", marked(source, "send")): 2,
        ("MPI_Allreduce", marked(source, "sum")): 1,
        ("MPI_Allreduce", marked(source, "sum again")): 1,
    }
    assert finished == started


def test_the_finding_is_told_at_the_users_lines(case):
    source, recording = case
    report = recording.report()
    assert (report.verdicts, report["complete"]) == ({("stale-registration", "latent")}, True)
    (finding,) = report.findings
    lines = [finding.event(role).line for role in ("allocation", "first-use", "release", "use")]
    assert lines == [marked(source, mark) for mark in ("allocate", "receive", "release", "receive")]
