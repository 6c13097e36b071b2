"""On an Arm machine with 16 KiB pages, pinwatch gives the verdicts that it gives on x86-64."""

import json

import pytest

from harness import aarch64, routes
from harness.build import Builder
from harness.guard import GUARD
from harness.hazards import HAZARDS, VERIFY, Program, outcomes
from harness.lab import Job, Lab, mpi_of
from harness.paths import ROOT, SCRIPTS
from harness.process import Command, run
from harness.report import Report
from harness.selection import selected_values
from harness.source import marked
from harness.watching import ACCESS_PROGRAMS, WATCH

pytestmark = [pytest.mark.lab, pytest.mark.full]

STACKS = ("mpich", "ucx")
CELLS = routes.both_ways(routes.ROUTES)
UNHOOKED = set(routes.both_ways(routes.UNHOOKED_ROUTES))
FAULTY = {
    **{
        name: {}
        for name in (
            *("freed.c", "freed_objects.cpp", "freed_temporary.f90", "freed_window.c", "lent.c"),
            *("frames.c", "frames.f90", "overlapping.c", "unfinished.c", "persistent.cpp"),
            "overrun.c",
        )
    },
    "modified.c": VERIFY,
}
CORRECT = [f"correct_{it}.c" for it in ("requests", "arguments", "memory", "stacks", "heap")]
# Their accesses lie in whole pages, since there are no watchpoints.
EARLY = ("by_memset", "by_read")


def on(kind, *names):
    return pytest.mark.parametrize("case", [(kind, name) for name in names], ids=names)


def hazard_job(builder, mpi, kind, name):
    if kind == "early":
        job = Program(ACCESS_PROGRAMS / "early.c").job(builder, mpi, "faulty", name)
        return job.with_env(WATCH)
    return Program(HAZARDS / name).job(builder, mpi, kind).with_env(FAULTY.get(name, {}))


@pytest.fixture(scope="module")
def arm_lab(work, pinwatch):
    return Lab(work, pinwatch, aarch64.build_pinwatch(work))


@pytest.fixture(scope="module")
def runs(request, work, arm_lab):
    builder = Builder(work, tool_prefix=aarch64.TOOL_PREFIX)

    def job(kind, name):
        if name not in STACKS:
            return Job(hazard_job(builder, aarch64.cross_mpi("openmpi"), kind, name))
        program = routes.program(builder, aarch64.cross_mpi(mpi_of(name).family), *CELLS)
        command = arm_lab.launch(name, program).with_env(GUARD if kind == "guarded" else {})
        return Job(command, traced=kind != "untraced")

    return arm_lab.run({case: job(*case) for case in selected_values(request, "case")})


def corrupt_cells(recording):
    cells = routes.parse_cells(recording.job.expect(0).stdout)
    assert set(cells) == set(CELLS)
    return {name: cell for name, cell in cells.items() if cell.verdict != "ok"}


def verdicts(report):
    def story(finding):
        return [(role, finding.event(role).line) for role in finding.roles]

    found = sorted(json.dumps([it["rule"], it["level"], story(it)]) for it in report.findings)
    return found, report["incomplete"], report.status


@on("untraced", *STACKS)
def test_the_same_routes_corrupt_without_pinwatch(runs, case):
    assert set(corrupt_cells(runs[case])) == UNHOOKED


@on("traced", *STACKS)
def test_exactly_the_corrupt_cells_are_confirmed(runs, case):
    cells, report = corrupt_cells(runs[case]), runs[case].report()
    assert set(cells) == UNHOOKED
    assert {(it["rule"], it["level"]) for it in report.alarms} == {
        ("stale-registration", "confirmed")
    }
    assert all(cell.findings_among(report.alarms) for cell in cells.values())
    for address in (address for alarm in report.alarms for address in alarm.addresses):
        assert any(cell.holds(address) for cell in cells.values()), hex(address)
    (punched,) = cells["send:punch"].findings_among(report.alarms)
    assert punched.event("release").line == marked(routes.SOURCE, "punch")
    assert report["incomplete"] == []


@on("guarded", *STACKS)
def test_the_guard_cures_every_cell(runs, case):
    assert corrupt_cells(runs[case]) == {}
    assert runs[case].report().status == 0


@pytest.mark.parametrize(
    "case", [*(("faulty", it) for it in FAULTY), *(("early", it) for it in EARLY)], ids=str
)
def test_each_fault_gets_the_verdict_and_the_lines_of_x86(runs, case, pinwatch, builder, openmpi):
    expected = verdicts(pinwatch.record(hazard_job(builder, openmpi, *case)).report())
    assert expected[0]
    runs[case].job.expect(0)
    assert verdicts(runs[case].report()) == expected


@on("corrected", *FAULTY, *CORRECT)
def test_correct_programs_are_unchanged_and_silent(runs, case):
    assert set(outcomes(runs[case].job).values()) == {"ok"}
    runs[case].report().assert_silent()


def test_the_analyzer_there_reads_the_traces_and_binaries_of_x86(arm_lab, work, resized):
    analyze = Command([work / "pinwatch-aarch64", "analyze", resized.directory, "--format", "json"])
    there = arm_lab.run({0: Job(analyze, traced=False)})[0].job.expect(0)
    assert verdicts(Report(there)) == verdicts(resized.report())
    assert "halo.c" in there.stdout


def test_the_demo():
    demo = run(Command([SCRIPTS / "demo", "--arch", "aarch64"]), cwd=ROOT, timeout=3600).expect(0)
    assert "Processor: aarch64, emulated, with pages of 16384 bytes" in demo.stdout
    assert "confirmed[stale-registration]" in demo.stdout
