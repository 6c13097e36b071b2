"""Loads and stores of pending buffers: the programs of harness/accesses.py."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import pytest

from harness import accesses
from harness.denials import denied
from harness.hazards import outcomes
from harness.mpi import FAMILIES, Mpi, system_mpi
from harness.process import Command, run
from harness.watching import (
    ACCESS_PROGRAMS,
    RULE,
    WATCH,
    access_line,
    assert_found,
    assert_says_whether_it_had_watchpoints,
    kernel_gives_watchpoints,
    launched,
)

SETS = [
    *((family, "sample") for family in FAMILIES),
    *(pytest.param((family, "all"), marks=pytest.mark.full) for family in FAMILIES),
    ("standin", "all"),
    pytest.param(("real_driver", "all"), marks=pytest.mark.gpu),
]


@dataclass(frozen=True)
class Generated:
    cases: list[accesses.Case]
    source: accesses.Source
    program: Command
    mpi: Mpi | None

    def job(self, variant, wrap=lambda program: program):
        program = wrap(self.program).with_arguments(variant)
        return launched(self.mpi, program) if self.mpi else program


@pytest.fixture(scope="module")
def generate(request, tmp_path_factory):
    @cache
    def build(library, share):
        mpi = system_mpi(library) if library in FAMILIES else None
        cases = accesses.mpi_cases() if mpi else accesses.cuda_cases()
        cases = accesses.sample(cases) if share == "sample" else cases
        source = accesses.Source("generated_mpi.h" if mpi else "generated_cuda.h", cases)
        path = tmp_path_factory.mktemp("accesses") / accesses.FILE
        path.write_text(source.text)
        cuda = request.getfixturevalue("standin" if mpi else library)
        program = cuda.program(path, mpi=mpi, flags=[f"-I{ACCESS_PROGRAMS}", "-lcuda"])
        return Generated(cases, source, program, mpi)

    return build


@pytest.fixture(scope="module", params=SETS, ids="-".join)
def generated(request, generate):
    return generate(*request.param)


def complaint(generated, case, findings, has_watchpoints):
    """What is wrong with the findings that name this case's transfer, if anything."""
    needs_line = case.must_name_its_line(has_watchpoints)
    if not case.is_forbidden:
        return "accused" if findings else None
    if not findings:
        return "missed" if case.is_store or needs_line else None
    if len(findings) > 1:
        return "found more than once"
    (finding,) = findings
    may_lack_line = case.is_store and not needs_line and not access_line(finding)
    line = None if may_lack_line else generated.source.accesses[case]
    if access_line(finding) != line:
        return f"found at {access_line(finding)}, and not at {line}"
    assert_found(finding, generated.source.transfers[case], line, case.is_store)
    return None


def assert_finds_what_it_must(recording, generated, has_watchpoints):
    assert len(outcomes(recording.job)) == len(generated.cases)
    report = recording.report()
    assert (report.verdicts, report["incomplete"]) == ({(RULE, "confirmed")}, [])
    by_transfer = defaultdict(list)
    for finding in report.findings:
        by_transfer[finding.event("transfer").line].append(finding)
    complaints = {
        case.name: complaint(generated, case, by_transfer.pop(line, []), has_watchpoints)
        for case, line in generated.source.transfers.items()
    }
    assert {name: text for name, text in complaints.items() if text} == {}
    assert not by_transfer
    assert_says_whether_it_had_watchpoints(report, has_watchpoints)


def test_every_store_and_every_watchable_load_is_found(pinwatch, builder, generated):
    recording = pinwatch.record(generated.job("faulty").with_env(WATCH))
    assert_finds_what_it_must(recording, generated, kernel_gives_watchpoints(builder))


@pytest.mark.parametrize("chosen", [("openmpi", "sample"), ("standin", "all")], ids="-".join)
def test_without_watchpoints_comparison_finds_the_stores(pinwatch, builder, generate, chosen):
    generated = generate(*chosen)
    job = generated.job("faulty", lambda program: denied(builder, program, "perf_event_open"))
    assert_finds_what_it_must(pinwatch.record(job.with_env(WATCH)), generated, False)


def test_the_twins_are_unchanged_and_silent(pinwatch, generated):
    recording = pinwatch.record(generated.job("corrected").with_env(WATCH))
    assert outcomes(recording.job) == {case.name: "ok" for case in generated.cases}
    recording.report().assert_silent()


@pytest.mark.full
def test_the_faults_do_harm_without_pinwatch(generated):
    results = outcomes(run(generated.job("faulty")))
    # The data of other transfers may move at once. A real GPU may outrun a host that is put aside.
    late = ("receive", "broadcast_in", "download")
    harmed = [results[it.name] for it in generated.cases if it.kind.name.endswith(late)]
    assert harmed.count("WRONG") > 0.9 * len(harmed)
    assert {results[it.name] for it in generated.cases if not it.is_forbidden} <= {"ok"}
