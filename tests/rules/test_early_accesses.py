"""--watch-access names the line, the call and the thread that touched a pending buffer."""

import sys
from dataclasses import dataclass
from functools import partial

import pytest

from harness.cuda_cases import build
from harness.hazards import outcomes
from harness.mpi import system_mpi
from harness.process import Command, run
from harness.source import marked
from harness.watching import (
    ACCESS_PROGRAMS,
    RULE,
    WATCH,
    access_line,
    assert_found,
    built,
    kernel_gives_watchpoints,
    launched,
)

EARLY = ACCESS_PROGRAMS / "early.c"


@dataclass(frozen=True)
class Access:
    api: str = "load"
    transfer: str | None = "receive"
    """The mark of its line. None for "CASE transfer"."""
    level: str = "confirmed"
    needs_watchpoint: bool = False
    is_in_other_thread: bool = False


SMALL = Access(transfer=None, needs_watchpoint=True)
ACCESSES = {
    **dict.fromkeys(("scalar", "reduction", "spin_on_a_flag"), SMALL),
    **{f"by_{api}": Access(api) for api in ("write", "pwrite", "fwrite")},
    **{f"by_{api}": Access(api, "send") for api in ("read", "pread", "fread")},
    "by_memcpy": Access(),
    "by_memset": Access("store", "send"),
    **dict.fromkeys(("other_thread", "signals_blocked"), Access(is_in_other_thread=True)),
    "older_thread": Access(transfer=None, needs_watchpoint=True, is_in_other_thread=True),
    "in_a_loop": Access(),
    "past_the_message": Access(level="latent"),
    "file_read": Access(transfer=None),
}


@pytest.fixture(scope="module")
def findable(builder):
    has_watchpoints = kernel_gives_watchpoints(builder)
    return [name for name, it in ACCESSES.items() if has_watchpoints or not it.needs_watchpoint]


@pytest.fixture(scope="module")
def early(pinwatch, builder, mpi):
    job = launched(mpi, built(builder, mpi, EARLY.name), "faulty")
    recording = pinwatch.record(job.with_env(WATCH))
    return recording.job, recording.report()


def findings_at(report, line):
    return [finding for finding in report.findings if access_line(finding) == line]


def main_thread(report):
    (finding,) = findings_at(report, marked(EARLY, "in_a_loop access"))
    return finding.event("access")["thread"]


@pytest.mark.parametrize("case", ACCESSES)
def test_an_access_is_told_with_its_line_call_and_thread(early, findable, case):
    access, line = ACCESSES[case], marked(EARLY, f"{case} access")
    findings = findings_at(early[1], line)
    assert len(findings) == (case in findable)
    for finding in findings:
        transfer = marked(EARLY, access.transfer or f"{case} transfer")
        assert_found(finding, transfer, line, access.transfer == "send", access.level)
        step = finding.event("access")
        assert step["api"] == access.api
        assert isinstance(step["thread"], int)
        assert (step["thread"] != main_thread(early[1])) == access.is_in_other_thread


def test_the_job_runs_on_and_nothing_else_is_found(early, findable):
    job, report = early
    assert outcomes(job).keys() == ACCESSES.keys()
    assert outcomes(job)["spin_on_a_flag"] == "ok"
    assert (len(report.findings), report["incomplete"], report.status) == (len(findable), [], 1)


def test_the_twins_are_unchanged_and_silent(pinwatch, builder, mpi):
    job = launched(mpi, built(builder, mpi, EARLY.name), "corrected")
    recording = pinwatch.record(job.with_env(WATCH))
    assert outcomes(recording.job) == dict.fromkeys(ACCESSES, "ok")
    recording.report().assert_silent()


@pytest.fixture(params=["openmpi", pytest.param("mpich", marks=pytest.mark.full)])
def family(request):
    return request.param


@pytest.fixture(params=["early.cpp", "early.f90", "early.py"])
def in_other_language(request, builder, tmp_path, family):
    """The source, and a function that gives the job of a variant."""
    mpi = system_mpi(family)
    source = ACCESS_PROGRAMS / request.param
    if source.suffix != ".py":
        return source, partial(launched, mpi, built(builder, mpi, source.name))
    # The wheel knows each family's library by one name.
    name = "libmpi.so.40" if mpi.family == "openmpi" else "libmpi.so.12"
    (tmp_path / name).symlink_to(mpi.library())
    settings = {"LD_LIBRARY_PATH": str(tmp_path), "MPI4PY_MPIABI": mpi.family}
    return source, partial(launched, mpi, Command([sys.executable, source], settings))


def test_each_language_gets_its_own_lines(pinwatch, in_other_language):
    source, job = in_other_language
    findings = pinwatch.record(job("faulty").with_env(WATCH)).report().findings
    findings.sort(key=lambda finding: finding.event("transfer").line)
    for case, finding in zip(("load", "store"), findings, strict=True):
        transfer, access = (marked(source, f"{case} {role}") for role in ("transfer", "access"))
        assert_found(finding, transfer, access, is_store=case == "store")


@pytest.mark.full
def test_each_languages_fault_does_harm_and_its_twin_is_silent(pinwatch, in_other_language):
    _, job = in_other_language
    assert outcomes(run(job("faulty"))) == {"load": "WRONG", "store": "WRONG"}
    recording = pinwatch.record(job("corrected").with_env(WATCH))
    assert outcomes(recording.job) == {"load": "ok", "store": "ok"}
    recording.report().assert_silent()


def test_the_next_owner_of_an_abandoned_buffer_can_use_it(pinwatch, builder, mpi):
    cases = ("returned_pages", "returned_word", "freed")
    job = launched(mpi, built(builder, mpi, "abandoned.c"), "faulty")
    recording = pinwatch.record(job.with_env(WATCH))
    assert outcomes(recording.job) == dict.fromkeys(cases, "ok")
    blamed = {finding.event("transfer").line for finding in recording.report().alarms}
    assert blamed == {marked(ACCESS_PROGRAMS / "abandoned.c", f"{it} transfer") for it in cases}


@pytest.mark.gpu
def test_a_read_of_managed_memory_under_a_kernel_is_found(pinwatch, real_driver):
    source = ACCESS_PROGRAMS / "managed.c"
    job = build(source, real_driver, None).with_arguments("read-early")
    assert outcomes(run(job)) == {"read-early": "WRONG"}
    (finding,) = pinwatch.record(job.with_env(WATCH)).report().findings
    assert (finding["rule"], access_line(finding)) == (RULE, marked(source, "read"))
    assert finding.event("transfer").line == marked(source, "kernel")


def test_managed_memory_in_good_order_passes(pinwatch, cuda):
    cases = ("read-after-wait", "halves")
    job = build(ACCESS_PROGRAMS / "managed.c", cuda, None).with_arguments(*cases)
    recording = pinwatch.record(job.with_env(WATCH))
    assert outcomes(recording.job) == dict.fromkeys(cases, "ok")
    report = recording.report()
    assert (report.alarms, report.status) == ([], 0)
