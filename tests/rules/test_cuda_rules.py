"""Each faulty CUDA case is found at its marked lines, and each correct one is silent."""

import re
from fnmatch import fnmatchcase

import pytest

from harness.cuda_tables import PROGRAMS, STREAM_FREE
from harness.mpi import FAMILIES, system_mpi
from harness.report import Event

LIBRARY = "gpu_aware.c"
"""Plays the MPI library, but has lines of its own as a user's code does."""


def each_family(program, name, *values):
    return [
        pytest.param(
            program,
            family,
            *values,
            id=f"{family or 'alone'}-{program.name}-{name}",
            marks=[pytest.mark.full] if family == "mpich" else [],
        )
        for family in (FAMILIES if program.uses_mpi else [None])
    ]


FAULTY = [
    parameter
    for program in PROGRAMS
    for case in program.cases
    if case.level
    for parameter in each_family(program, case.name, case)
]
CORRECT = [
    parameter
    for program in PROGRAMS
    for verify in (False, True)
    for parameter in each_family(program, "verified" if verify else "plain", verify)
]


def record(pinwatch, cuda, program, family, cases, verify):
    job = program.job(cuda, family and system_mpi(family), *cases)
    if verify:
        job = job.with_env({"PINWATCH_VERIFY": "1"})
    recording = pinwatch.record(job, status=None)
    for case in cases:
        outcomes = re.findall(f"^{case.name} (.*)", recording.job.stdout, re.MULTILINE)
        assert [fnmatchcase(it, case.outcome) for it in outcomes] == [True], str(recording.job)
    return recording


def verdict(finding):
    return finding["rule"], finding["level"]


def findings(report):
    """Any program that transfers a pinned address again after its free is warned of old caches."""
    return [it for it in report.findings if verdict(it) != ("stale-registration", "latent")]


def users_line(step):
    event = Event(step)
    lines = event.stack_lines[event.stack_lines.index(event.line) :]
    return next(line for line in lines if line and line.file != LIBRARY)


@pytest.mark.parametrize(("program", "family", "case"), FAULTY)
def test_a_fault_is_found_at_its_lines(pinwatch, cuda, program, family, case):
    report = record(pinwatch, cuda, program, family, [case], case.needs_verify).report()
    assert [verdict(it) for it in findings(report)] == [(program.rule, case.level)]
    (finding,) = findings(report)
    told = [(it["role"], users_line(it)) for it in finding["events"] if it["role"] in case.marks]
    assert told == [(role, program.line(mark)) for role, mark in case.marks.items()]
    assert finding["fixes"]


@pytest.mark.parametrize(("program", "family", "verify"), CORRECT)
def test_the_correct_cases_are_silent(pinwatch, cuda, program, family, verify):
    cases = [case for case in program.cases if not case.level]
    report = record(pinwatch, cuda, program, family, cases, verify).report()
    assert findings(report) == []
    assert (report["incomplete"], report.status) == ([], 0)


@pytest.mark.parametrize("rule", sorted({program.rule for program in PROGRAMS}))
def test_each_rule_has_its_page(pinwatch, rule):
    page = pinwatch("explain", rule).expect(0).stdout
    assert all(heading in page for heading in ("Example", "Cure", "Levels", "Blind spots"))


@pytest.mark.parametrize(("version", "is_newer"), [("13050", False), ("13060", True)])
def test_a_driver_newer_than_the_hooks_is_a_gap(pinwatch, standin, version, is_newer):
    job = STREAM_FREE.job(standin, None, STREAM_FREE.cases[-1])
    analysis = pinwatch.record(job.with_env({"STANDIN_VERSION": version})).analyze().expect(0)
    assert ("driver is newer" in analysis.stdout) == is_newer
