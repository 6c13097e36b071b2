"""The guard where no cache can be told. tests/lab/test_guard.py has the real caches."""

import pytest

from harness import routes
from harness.guard import GUARD, remedies
from harness.hazards import VERBS_PROGRAMS
from harness.paths import MPI_PROGRAMS
from harness.process import run
from harness.report import line_of
from harness.source import marked

SOURCE = VERBS_PROGRAMS / "deaf_cache.c"
KEPT = {"munmap": "kept-address", "free": "kept-address", "cudaFreeHost": "kept-pages"}


@pytest.fixture(scope="module")
def program(standin, builder):
    return standin.program(SOURCE, flags=[builder.library(VERBS_PROGRAMS / "mock_verbs.c")])


def guarded(pinwatch, program, *arguments, mebibytes=""):
    settings = {**GUARD, "PINWATCH_GUARD_MIB": mebibytes}
    return pinwatch.record(program.with_arguments(*arguments).with_env(settings))


@pytest.mark.parametrize("route", KEPT)
def test_without_the_option_nothing_is_repaired(pinwatch, program, route):
    recording = pinwatch.record(
        program.with_arguments(route, "5").with_env({"PINWATCH_GUARD": "0"})
    )
    assert recording.job.stdout == "4 stale\n"
    report = recording.report()
    assert report.verdicts == {("stale-registration", "confirmed")}
    assert report["processes"][0]["guard"] is None


@pytest.mark.parametrize("route", KEPT)
def test_the_address_is_kept_out_of_use(pinwatch, program, route):
    recording = guarded(pinwatch, program, route, "5")
    assert recording.job.stdout == "0 stale\n"
    report = recording.report()
    assert (report.alarms, report.status) == ([], 0)
    (entry,) = report["processes"][0]["guard"]["repaired"]
    assert (entry["remedy"], entry["count"]) == (KEPT[route], 5)
    assert line_of(entry["release"]["site"]) == marked(SOURCE, route)
    assert f"guard repaired {route} in release" in recording.analyze().stdout


@pytest.mark.parametrize("route", KEPT)
def test_past_the_bound_the_report_says_what_was_not_guarded(pinwatch, program, route):
    recording = guarded(pinwatch, program, route, "5", mebibytes="5")
    assert recording.job.stdout == "2 stale\n"
    report = recording.report()
    assert remedies(report) == ({KEPT[route]}, {"over-bound"})
    (alarm,) = report.alarms
    assert "could NOT repair" in alarm["message"]
    assert "5 MiB" in alarm["message"]


@pytest.mark.parametrize("route", KEPT)
def test_what_is_kept_goes_when_its_registration_ends(pinwatch, program, route):
    report = guarded(pinwatch, program, route, "20", "evict", mebibytes="5").report()
    assert remedies(report) == ({KEPT[route]}, set())


@pytest.mark.parametrize(("route", "why"), [("fixed", "given-back"), ("madvise", "unreachable")])
def test_an_address_that_the_program_keeps_cannot_be_guarded(pinwatch, program, route, why):
    recording = guarded(pinwatch, program, route, "2")
    assert recording.job.stdout == "1 stale\n"
    report = recording.report()
    assert (remedies(report), report.status) == ((set(), {why}), 1)
    assert "guard could NOT repair" in recording.analyze().stdout


def test_a_job_that_cannot_be_traced_is_told_that_it_is_not_guarded(pinwatch, program, tmp_path):
    (tmp_path / "file").touch()
    job = program.with_arguments("munmap", "2")
    wrapped = pinwatch.wrap(job, "record", "--guard", "-o", tmp_path / "file")
    bare = {"LD_PRELOAD": str(pinwatch.library()), "PINWATCH_DIR": str(tmp_path / "file"), **GUARD}
    for command in (wrapped, job.with_env(bare)):
        assert "NOT GUARDED" in run(command).expect(0).stderr


@pytest.mark.parametrize("settings", [GUARD, {}], ids=["guarded", "plain"])
def test_hooks_are_told_although_no_registration_was_seen(pinwatch, builder, openmpi, settings):
    hooks = f"LD_PRELOAD={builder.library(MPI_PROGRAMS / 'displacer.c')}"
    program = routes.program(builder, openmpi, "send:pool", "send:raw-munmap", "recv:punch")
    job = pinwatch.record(openmpi.launch(program.under("env", hooks)).with_env(settings)).job
    cells = routes.parse_cells(job.stdout)
    told = {case for case, cell in cells.items() if f"refused {cell.address | 1:#x}" in job.stderr}
    assert told == ({"send:raw-munmap", "recv:punch"} if settings else set())


@pytest.mark.parametrize("route", ["munmap", "free"])
def test_a_hook_that_frees_memory_is_not_entered_again(pinwatch, builder, program, route):
    hook = f"LD_PRELOAD={builder.library(VERBS_PROGRAMS / 'locking_hook.c')}"
    assert guarded(pinwatch, program.under("env", hook), route, "3").job.stdout == "0 stale\n"
