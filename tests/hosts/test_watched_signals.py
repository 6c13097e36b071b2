"""--watch-access shares SIGSEGV and SIGTRAP with their other owners, and hides no real crash."""

import signal
import sys
from itertools import product

import pytest

from harness.process import Command, run
from harness.source import marked
from harness.watching import (
    ACCESS_PROGRAMS,
    WATCH,
    access_line,
    built,
    kernel_gives_watchpoints,
    launched,
)

HANDLERS = list(product(("before", "after", "pending"), ("signal", "sigaction", "once")))
CRASHES = {
    **dict.fromkeys(("null", "constant", "overflow", "sent"), signal.SIGSEGV),
    "trap": signal.SIGTRAP,
}
SANITIZER = {"ASAN_OPTIONS": "detect_leaks=0"}


def assert_each_gets_its_own_signals(pinwatch, builder, job):
    recording = pinwatch.record(job.with_env(WATCH))
    assert recording.job.stdout == "1 fault and 1 trap\n"
    marks = ("pages", "word") if kernel_gives_watchpoints(builder) else ("pages",)
    lines = {marked(ACCESS_PROGRAMS / "handlers.c", mark) for mark in marks}
    assert {access_line(finding) for finding in recording.report().findings} == lines


@pytest.mark.parametrize(("when", "how"), HANDLERS)
def test_a_handler_beside_that_of_ucx(pinwatch, builder, mpich, when, how):
    job = built(builder, mpich, "handlers.c").with_arguments(when, how)
    assert_each_gets_its_own_signals(pinwatch, builder, job)


@pytest.mark.full
@pytest.mark.parametrize(("when", "how"), HANDLERS)
def test_a_handler_beside_that_of_open_mpi(pinwatch, builder, openmpi, when, how):
    job = launched(openmpi, built(builder, openmpi, "handlers.c"), when, how, ranks=1)
    assert_each_gets_its_own_signals(pinwatch, builder, job)


@pytest.mark.parametrize("crash", CRASHES)
def test_a_crash_with_no_handler_ends_the_process(pinwatch, builder, mpich, crash):
    job = built(builder, mpich, "crash.c").with_arguments(crash)
    job = job.with_env({**WATCH, "UCX_ERROR_SIGNALS": ""})
    result = pinwatch.record(job, status=None).job
    assert result.status in (-CRASHES[crash], 128 + CRASHES[crash]), result
    assert "Caught signal" not in result.stderr


def test_the_mpi_library_still_reports_a_crash(pinwatch, builder, mpi):
    job = launched(mpi, built(builder, mpi, "crash.c"), "null", ranks=1)
    job = job.with_env({"OMPI_MCA_odls_base_sigkill_timeout": "0"})
    untraced = run(job)
    result = pinwatch.record(job.with_env(WATCH), status=untraced.status).job
    sign = {"openmpi": "Process received signal", "mpich": "Caught signal 11"}[mpi.family]
    assert sign in untraced.stderr
    assert sign in result.stderr


@pytest.mark.full
@pytest.mark.parametrize(("crash", "verdict"), [("null", "SEGV"), ("overflow", "stack-overflow")])
def test_address_sanitizer_still_reports_a_crash(pinwatch, builder, openmpi, crash, verdict):
    program = built(builder, openmpi, "crash.c", "-fsanitize=address")
    job = launched(openmpi, program, crash, ranks=1)
    job = job.with_env({**WATCH, **SANITIZER, "OMPI_MCA_odls_base_sigkill_timeout": "0"})
    assert f"AddressSanitizer: {verdict}" in pinwatch.record(job, status=1).job.stderr


@pytest.mark.full
def test_address_sanitizer_does_not_take_an_early_load_for_a_crash(pinwatch, builder, openmpi):
    program = built(builder, openmpi, "early.c", "-fsanitize=address")
    job = launched(openmpi, program, "faulty", "in_a_loop").with_env({**WATCH, **SANITIZER})
    (finding,) = pinwatch.record(job).report().findings
    assert access_line(finding) == marked(ACCESS_PROGRAMS / "early.c", "in_a_loop access")


def test_faulthandler_still_reports_a_crash(pinwatch, openmpi):
    script = Command([sys.executable, ACCESS_PROGRAMS / "early.py"], {"MPI4PY_MPIABI": "openmpi"})
    job = launched(openmpi, script, "crash")
    job = job.with_env({**WATCH, "OMPI_MCA_odls_base_sigkill_timeout": "0"})
    result = pinwatch.record(job, status=128 + signal.SIGSEGV).job
    assert "Fatal Python error: Segmentation fault" in result.stderr
