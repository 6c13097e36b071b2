"""A window keeps its registration, so a put to pages that were released under it is lost."""

import pytest

from harness.guard import GUARD, remedies
from harness.lab import Job, mpi_of
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.selection import selected_values
from harness.source import marked

pytestmark = pytest.mark.lab

SOURCE = MPI_PROGRAMS / "window.c"
LOST = ("libc", "lost", "65536")
JOBS = {
    "untraced": (LOST, {}),
    "large": (LOST, {}),
    "small": (("libc", "lost", "64"), {}),
    "raw": (("raw", "lost", "65536"), {}),
    "kept": (("libc", "kept", "65536"), {}),
    "hidden": (LOST, {"PINWATCH_WORK_REQUESTS": "0"}),
    "guarded": (LOST, GUARD),
}


def for_jobs(*names):
    cases = [
        pytest.param(
            (name, stack),
            id=f"{name}-{stack}",
            marks=() if stack == "mpich" and name in ("large", "kept") else pytest.mark.full,
        )
        for name in names
        for stack in ("mpich", "ucx", "openib")
    ]
    return pytest.mark.parametrize("case", cases)


@pytest.fixture(scope="module")
def runs(request, lab, builder):
    def job(name, stack):
        arguments, env = JOBS[name]
        program = Command([builder.program(SOURCE, mpi=mpi_of(stack)), *arguments], env)
        return Job(lab.launch(stack, program), traced=name != "untraced")

    return lab.run({case: job(*case) for case in selected_values(request, "case")})


def stale(report):
    (finding,) = [it for it in report.alarms if it["rule"] == "stale-registration"]
    return finding


@for_jobs("untraced")
def test_the_put_is_lost_without_pinwatch(runs, case):
    assert runs[case].job.expect(0).stdout == "CORRUPT\n"


@for_jobs("large", "small", "raw", "hidden")
def test_a_lost_put_fails_the_gate(runs, case):
    assert runs[case].job.expect(0).stdout == "CORRUPT\n"
    finding = stale(runs[case].report())
    assert finding["level"] == ("likely" if case[0] == "hidden" else "confirmed")
    assert case[0] == "raw" or finding.event("release").line == marked(SOURCE, "release")


@for_jobs("kept")
def test_a_put_to_the_other_half_passes(runs, case):
    assert (runs[case].job.expect(0).stdout, runs[case].report().status) == ("ok\n", 0)


@for_jobs("guarded")
def test_the_guard_lists_it_as_not_repaired(runs, case):
    report = runs[case].report()
    assert "could NOT repair" in stale(report)["message"]
    assert remedies(report) == (set(), {"ignored"})
