"""Several jobs under one command, and several runs in one directory, are kept apart."""

from collections import defaultdict

import pytest

from harness import particles, routes
from harness.mpi import FAMILIES, system_mpi
from harness.paths import CUDA_PROGRAMS
from harness.process import Command, run


def faulty_job(standin, mpi):
    return mpi.launch(particles.program(standin, mpi))


def clean_job(builder, mpi):
    return mpi.launch(routes.program(builder, mpi, "send:pool"))


def ranks_by_job(report):
    ranks = defaultdict(list)
    for process in report["processes"]:
        ranks[process["job"]].append(process["rank"])
    return {job: sorted(members) for job, members in ranks.items()}


@pytest.mark.parametrize("separator", ["&&", "&"], ids=["in-turn", "at-once"])
def test_jobs_under_one_command_are_kept_apart(pinwatch, builder, standin, mpi, separator):
    # Two jobs of the same program, which nothing but their launcher tells apart.
    jobs = [clean_job(builder, mpi), faulty_job(standin, mpi), clean_job(builder, mpi)]
    # Open MPI's launchers race to create a session directory that they would share.
    jobs = [job.under("sh", "-c", 'TMPDIR=$(mktemp -d -p "$PWD") "$@"', "sh") for job in jobs]
    script = f" {separator} ".join(map(str, jobs)) + " && wait"
    recording = pinwatch.record(Command(["sh", "-c", script]))

    report = recording.report()
    assert report["complete"]
    assert list(ranks_by_job(report).values()) == [[0, 1]] * 3
    frees = [event for event in recording.events("free") if event["call"] == "cuMemFreeHost"]
    (faulty,) = {event["job"] for event in frees}
    assert {finding["job"] for finding in report.findings} == {faulty}


def test_jobs_of_both_libraries_share_one_command(pinwatch, builder):
    libraries = [system_mpi(family) for family in FAMILIES]
    script = " && ".join(str(clean_job(builder, mpi)) for mpi in libraries)
    report = pinwatch.record(Command(["sh", "-c", script])).report()
    report.assert_silent()
    assert list(ranks_by_job(report).values()) == [[0, 1]] * 2
    jobs = {(process["job"], process["mpi"]) for process in report["processes"]}
    assert sorted(title for _, title in jobs) == sorted(mpi.title for mpi in libraries)


def test_an_earlier_run_is_kept_and_not_mixed_in(pinwatch, builder, standin, mpi):
    trace = pinwatch.record(faulty_job(standin, mpi))
    (earlier,) = trace.directory.glob("run-*")
    rerun = run(pinwatch.wrap(clean_job(builder, mpi), "run", "-o", trace.directory)).expect(0)
    assert "stale-registration" not in rerun.stderr

    newest = trace.report()
    newest.assert_silent()
    assert len(newest["processes"]) == 2
    assert earlier.name in " ".join(newest["notes"])

    latent = {("stale-registration", "latent")}
    assert pinwatch.trace(earlier).report().verdicts == latent
    both = trace.report("--all-runs")
    assert both.verdicts == latent
    assert list(ranks_by_job(both).values()) == [[0, 1]] * 2


@pytest.mark.parametrize(
    ("job", "rank"),
    [
        ("FLUX_JOB_ID", "FLUX_TASK_RANK"),
        ("ALPS_APP_ID", "ALPS_APP_PE"),
        ("PALS_APID", "PALS_RANKID"),
        ("TORCHELASTIC_RUN_ID", "RANK"),
    ],
)
def test_the_variables_of_other_launchers_make_one_job(pinwatch, standin, job, rank):
    program = standin.program(CUDA_PROGRAMS / "pictured.c").with_arguments("1")
    ranks = [program.with_env({job: "7", rank: str(number)}) for number in range(2)]
    report = pinwatch.record(Command(["sh", "-c", " && ".join(map(str, ranks))])).report()
    assert list(ranks_by_job(report).values()) == [[0, 1]]
