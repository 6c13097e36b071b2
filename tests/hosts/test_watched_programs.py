"""Under --watch-access, correct programs give their right results and no finding."""

import re

import pytest

from harness.denials import denied
from harness.guard import GUARD
from harness.hazards import HAZARDS, VERIFY, Program, outcomes
from harness.mpi import mpi_named
from harness.watching import ACCESS_PROGRAMS, RULE, WATCH, built, launched

PROGRAMS = ("neighbours.c", "requests.c", "windows.c", "threads.c")
SURROUNDINGS = {"verify": VERIFY, "guard": GUARD}
TCP = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "MPIR_CVAR_NOLOCAL": "1",
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": "lo",
    "FI_PROVIDER": "tcp",
}


@pytest.fixture
def check(pinwatch, builder):
    """Runs every case of a program, and gives the report."""

    def run_watched(mpi, source, *flags, settings=None, wrap=lambda program: program):
        job = launched(mpi, wrap(built(builder, mpi, source, *flags)), "corrected")
        recording = pinwatch.record(job.with_env({**WATCH, **(settings or {})}))
        cases = re.findall(r"\bCASE\((\w+)\)", (ACCESS_PROGRAMS / source).read_text())
        assert outcomes(recording.job) == dict.fromkeys(cases, "ok")
        return recording.report()

    return run_watched


@pytest.mark.parametrize("source", PROGRAMS)
def test_correct_programs(check, mpi, source):
    check(mpi, source).assert_silent()


@pytest.mark.parametrize("mode", ["verify", "guard"])
def test_requests_in_another_mode_as_well(check, openmpi, mode):
    check(openmpi, "requests.c", settings=SURROUNDINGS[mode]).assert_silent()


@pytest.mark.full
@pytest.mark.parametrize("source", PROGRAMS)
@pytest.mark.parametrize("surroundings", SURROUNDINGS)
def test_in_other_surroundings(check, mpi, source, surroundings):
    check(mpi, source, settings=SURROUNDINGS[surroundings]).assert_silent()


# Over TCP, Debian's MPICH hangs in MPI_Finalize if one rank is slower (pmodels/mpich#6596).
@pytest.mark.full
@pytest.mark.parametrize("source", PROGRAMS)
@pytest.mark.parametrize("library", ["openmpi", "mpich5"])
def test_over_tcp(check, library, source):
    check(mpi_named(library), source, settings=TCP).assert_silent()


@pytest.mark.full
@pytest.mark.parametrize("source", PROGRAMS)
def test_beside_a_progress_thread(check, mpich, source):
    check(mpich, source, settings={"MPIR_CVAR_ASYNC_PROGRESS": "1"}).assert_silent()


@pytest.mark.full
@pytest.mark.parametrize("source", PROGRAMS)
def test_without_watchpoints(check, builder, openmpi, source):
    check(openmpi, source, wrap=lambda it: denied(builder, it, "perf_event_open")).assert_silent()


@pytest.mark.full
@pytest.mark.parametrize("patterns", ["requests", "arguments", "memory"])
def test_the_correct_patterns_of_the_other_rules(pinwatch, builder, mpi, patterns):
    job = Program(HAZARDS / f"correct_{patterns}.c").job(builder, mpi, "corrected")
    recording = pinwatch.record(job.with_env(WATCH))
    assert set(outcomes(recording.job).values()) == {"ok"}
    recording.report().assert_silent()


def test_the_stack_stays_executable(check, openmpi):
    check(openmpi, "executable_stack.c", "-Wl,-z,execstack").assert_silent()


def test_under_address_sanitizer(check, openmpi):
    settings = {"ASAN_OPTIONS": "detect_leaks=0"}
    check(openmpi, "neighbours.c", "-fsanitize=address", settings=settings).assert_silent()


def test_oversized_receives_that_overlap_keep_their_data(check, mpi):
    report = check(mpi, "oversized.c")
    assert RULE not in {rule for rule, _ in report.verdicts}
    assert report.status == 0
