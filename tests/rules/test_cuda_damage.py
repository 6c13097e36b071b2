"""Without pinwatch, each faulty CUDA case does its damage and each correct one does none."""

import re
from fnmatch import fnmatchcase

import pytest

from harness.cuda_cases import build
from harness.cuda_tables import PROGRAMS
from harness.mpi import FAMILIES, system_mpi
from harness.process import run

CASES = [
    pytest.param(
        program,
        family,
        case,
        id=f"{family or 'alone'}-{program.name}-{case.name}",
        marks=[pytest.mark.full] if family == "mpich" else [],
    )
    for program in PROGRAMS
    for family in (FAMILIES if program.uses_mpi else [None])
    for case in program.cases
]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)


@pytest.fixture(scope="module")
def run_once():
    results = {}

    def result_of(command):
        if str(command) not in results:
            results[str(command)] = run(command, timeout=60)
        return results[str(command)]

    return result_of


@pytest.mark.parametrize(("program", "family", "case"), CASES)
def test_the_outcome_is_as_listed(cuda, run_once, program, family, case):
    batch = [case] if case.crashes else [other for other in program.cases if not other.crashes]
    result = run_once(program.job(cuda, family and system_mpi(family), *batch))
    (outcome,) = re.findall(f"^{case.name} (.*)", result.stdout, re.MULTILINE) or [None]
    assert outcome, str(result)
    assert fnmatchcase(outcome, case.outcome), str(result)
    assert (result.status != 0) == case.crashes, str(result)


@each_program
def test_the_table_lists_every_case(standin, openmpi, program):
    listing = run(build(program.source, standin, openmpi if program.uses_mpi else None)).expect(2)
    assert listing.stdout.split() == [case.name for case in program.cases]


@each_program
def test_each_faulty_case_names_lines_that_exist(program):
    for case in program.cases:
        lines = [program.line(mark) for mark in case.marks.values()]
        assert bool(lines) == bool(case.level), case.name
