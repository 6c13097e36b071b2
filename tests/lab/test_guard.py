"""Under --guard, the real stacks compute right results with their caches on."""

import pytest

from harness import particles, routes
from harness.cuda import RAW_OVERLAY
from harness.denials import NO_MONITOR
from harness.guard import GUARD, remedies
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.selection import selected_values

pytestmark = pytest.mark.lab

ALL_CELLS = routes.both_ways(routes.ROUTES)
DELICATE = ("pending-above", "pending-below", "persistent", "collective", "reused")
LATENT = {("stale-registration", "latent")}


def on_stacks(job, quick, stacks=CACHING_STACKS):
    cases = [
        pytest.param((job, it), id=it, marks=() if it in quick else pytest.mark.full)
        for it in stacks
    ]
    return pytest.mark.parametrize("case", cases)


@pytest.fixture(scope="module")
def runs(request, lab, builder, standin):
    def program(job, mpi):
        if job == "particles":
            return particles.program(standin, mpi).with_env(RAW_OVERLAY)
        if job in ("delicate", "many"):
            cases = DELICATE if job == "delicate" else ["pending-above", "many"]
            return Command([builder.program(MPI_PROGRAMS / "guarded.c", mpi=mpi), *cases])
        if job == "displaced":
            preload = f"LD_PRELOAD={builder.library(MPI_PROGRAMS / 'displacer.c')}"
            return routes.program(builder, mpi, *routes.both_ways(["munmap"])).under("env", preload)
        if job == "many-sampled":
            return program("many", mpi).with_env(NO_MONITOR)
        return routes.program(builder, mpi, *ALL_CELLS)

    jobs = {}
    for job, stack in selected_values(request, "case"):
        command = lab.launch(stack, program(job.removeprefix("untraced-"), mpi_of(stack)))
        is_traced = not job.startswith("untraced-")
        jobs[job, stack] = Job(command.with_env(GUARD), is_traced, job == "unprivileged")
    return lab.run(jobs)


def cells_of(recording):
    return routes.parse_cells(recording.job.expect(0).stdout)


def corrupt_among(cells):
    return {name for name, cell in cells.items() if cell.verdict != "ok"}


def registrations_of(recording, cell):
    events = recording.events("registration", options=("--rank", "0"))
    return [event for event in events if cell.holds(event.address)]


@on_stacks("matrix", quick=("ucx",))
def test_every_cell_is_right_and_the_cache_stays_on(runs, case):
    cells, report = cells_of(runs[case]), runs[case].report()
    assert (set(cells), corrupt_among(cells)) == (set(ALL_CELLS), set())
    assert {process["cache"] for process in report["processes"]} == {"on"}
    for name in routes.both_ways(["pool"]):
        assert len(registrations_of(runs[case], cells[name])) == 1


@on_stacks("matrix", quick=("ucx",))
def test_exactly_the_cells_that_were_repaired_are_latent(runs, case):
    cells, report = cells_of(runs[case]), runs[case].report()
    assert (report.verdicts, report.status) == (LATENT, 0)
    repaired = {name for name, cell in cells.items() if cell.findings_among(report.findings)}
    assert repaired == set(routes.both_ways(routes.UNHOOKED_ROUTES))
    assert remedies(report) == ({"told"}, set())


@on_stacks("unprivileged", quick=())
def test_it_needs_no_root(runs, case):
    cells = cells_of(runs[case])
    assert (set(cells), corrupt_among(cells)) == (set(ALL_CELLS), set())


@on_stacks("particles", quick=("openib",))
def test_the_particle_example_is_right_and_its_story_still_told(runs, case):
    assert particles.RIGHT_DATA in runs[case].job.expect(0).stdout
    report = runs[case].report()
    assert (report.verdicts, report.status) == (LATENT, 0)
    particles.assert_tells_the_story(report, "registration")
    assert "guard repaired cudaFreeHost in resize_halo" in runs[case].analyze().stdout


@on_stacks("untraced-delicate", quick=())
def test_the_delicate_cases_corrupt_without_it(runs, case):
    assert corrupt_among(cells_of(runs[case])) == set(DELICATE) - {"reused"}


@on_stacks("delicate", quick=("openib",))
def test_a_pending_send_that_shares_the_registration_survives(runs, case):
    cells, report = cells_of(runs[case]), runs[case].report()
    assert (set(cells), corrupt_among(cells)) == (set(DELICATE), set())
    assert report.alarms == []
    assert len(registrations_of(runs[case], cells["reused"])) == 1


@on_stacks("untraced-many", quick=(), stacks=("openib",))
def test_many_small_buffers_corrupt_without_it(runs, case):
    assert "many" in corrupt_among(cells_of(runs[case]))


@on_stacks("many", quick=(), stacks=("openib",))
def test_many_small_buffers_are_all_guarded(runs, case):
    assert corrupt_among(cells_of(runs[case])) == set()
    assert runs[case].report()["processes"][0]["guard"]["limits"] == []


@on_stacks("many-sampled", quick=(), stacks=("openib",))
def test_buffers_without_a_witness_are_registered_anew_once_a_raw_release_was_seen(runs, case):
    assert corrupt_among(cells_of(runs[case])) == set()
    assert "page witnesses" in " ".join(runs[case].report()["processes"][0]["guard"]["limits"])


@on_stacks("untraced-displaced", quick=(), stacks=("openib", "ofi"))
def test_a_tool_that_displaces_the_hooks_corrupts(runs, case):
    assert corrupt_among(cells_of(runs[case])) == set(routes.both_ways(["munmap"]))


@on_stacks("displaced", quick=(), stacks=("openib", "ofi"))
def test_a_cache_whose_hooks_are_displaced_is_told_directly(runs, case):
    assert corrupt_among(cells_of(runs[case])) == set()
    report = runs[case].report()
    assert (report.verdicts, remedies(report)) == (LATENT, ({"told"}, set()))
