"""For a job that hangs, the report says which call each rank is in and who waits for whom."""

import signal

import pytest

from harness import endings
from harness.endings import HANGS, eventually
from harness.filesystems import RAMFS
from harness.mpi import EVERY_MPI, mpi_named
from harness.process import Command
from harness.report import Event
from harness.source import marked


def stuck(pinwatch, cwd, blocked):
    """The report, once that many ranks have come to rest in their last call."""

    def attempt():
        if (cwd / "stdout").read_text().count("ready") == 4:
            report = pinwatch.trace(cwd / "pinwatch-trace").report()
            calls = [call for it in report["processes"] for call in it["current_calls"]]
            return report if len(calls) == blocked else None

    return eventually(attempt)


def rows(report):
    (post_mortem,) = report["post_mortems"]
    return [(row["ranks"], row["waits_for"]) for row in post_mortem["rows"]]


def operations(process):
    (call,) = process["current_calls"]
    return [(it["part"], it["peer"], it["world_peer"], it["tag"]) for it in call["operations"]]


@pytest.mark.parametrize("name", EVERY_MPI)
def test_a_deadlock_is_shown_while_the_job_runs_and_afterwards(pinwatch, builder, tmp_path, name):
    job = endings.job(builder, mpi_named(name), HANGS, "deadlock")
    trace = pinwatch.trace(tmp_path / "pinwatch-trace")
    with endings.running(pinwatch.wrap(job, "record"), tmp_path):
        live = stuck(pinwatch, tmp_path, blocked=4)
        text = " ".join(trace.analyze().expect(3).stdout.split())
    assert all(process["running"] for process in live["processes"])
    assert (
        f"ranks 1, 3 are in MPI_Recv in deadlock at hangs.c:{marked(HANGS, 'recv').number}" in text
    )
    assert "rank 1 receives from rank 3, rank 3 receives from rank 1, with tag 7" in text
    assert f"MPI_Comm_split in deadlock at hangs.c:{marked(HANGS, 'split').number}" in text
    assert "ranks 1, 3 wait for each other" in text

    ended = eventually(lambda: (report := trace.report()).status != 3 and report)
    assert ended.status == 4
    assert rows(live) == rows(ended) == [([0, 2], [1, 3]), ([1, 3], [1, 3])]
    assert operations(ended["processes"][1]) == [("receive", 0, 3, 7)]


def test_a_wait_lists_its_requests(pinwatch, builder, mpi, tmp_path):
    job = endings.job(builder, mpi, HANGS, "wrong-tag")
    with endings.running(pinwatch.wrap(job, "record"), tmp_path):
        report = stuck(pinwatch, tmp_path, blocked=4)
    assert rows(report) == [([0, 1, 2, 3], [0, 1, 2, 3])]
    assert operations(report["processes"][0]) == [("receive", 3, 3, 1), ("send", 1, 1, 2)]
    (call,) = report["processes"][0]["current_calls"]
    lines = [Event(it["step"]).line for it in (call, *call["operations"])]
    assert lines == [marked(HANGS, mark) for mark in ("waitall", "irecv", "start")]


def test_requests_past_the_limit_are_counted(pinwatch, builder, openmpi, tmp_path):
    job = endings.job(builder, openmpi, HANGS, "many")
    with endings.running(pinwatch.wrap(job, "record"), tmp_path):
        report = stuck(pinwatch, tmp_path, blocked=4)
    assert operations(report["processes"][0]) == [("receive", None, None, None)] * 64
    (post_mortem,) = report["post_mortems"]
    assert "36 more requests" in " ".join(post_mortem["rows"][0]["details"])
    assert post_mortem["conclusion"] is None


def test_a_trace_that_is_too_full_for_the_lines_says_so(pinwatch, builder, openmpi, tmp_path):
    job = endings.job(builder, openmpi, HANGS, "crowded").with_env({"PINWATCH_MAX_MIB": "1"})
    with endings.running(pinwatch.wrap(job, "record"), tmp_path):
        report = stuck(pinwatch, tmp_path, blocked=3)
    assert ([0, 1, 3], [2]) in rows(report)
    assert len(report.blind_spots("too full for the stacks of waiting calls")) == 3


@pytest.mark.parametrize(
    "how", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_a_job_that_is_ended_fails_and_names_the_straggler(pinwatch, builder, mpi, tmp_path, how):
    job = endings.job(builder, mpi, HANGS, "straggler")
    with endings.running(pinwatch.wrap(job, "run"), tmp_path) as process:
        stuck(pinwatch, tmp_path, blocked=3)
        process.send_signal(how)
        assert process.wait(60) == 4
    text = (tmp_path / "stderr").read_text()
    assert "the job waits for rank 2" in text
    assert "pinwatch: no findings\n" not in text


@pytest.mark.parametrize("file_system", [None, RAMFS], ids=["mapped", "written"])
def test_a_time_limit(pinwatch, builder, openmpi, file_system):
    # The limit strikes two seconds after the ranks have come to rest.
    limit = """
        "$@" >out & job=$!
        until [ "$(grep -c ready out)" = 4 ]; do sleep 0.1; done
        sleep 2; kill $job; wait $job; exit 124
    """
    job = Command(["sh", "-c", limit, "sh"]).launching(
        endings.job(builder, openmpi, HANGS, "deadlock")
    )
    recording = (
        file_system.record(pinwatch, job) if file_system else pinwatch.record(job, status=124)
    )
    report = recording.report()
    assert (report.status, rows(report)) == (4, [([0, 2], [1, 3]), ([1, 3], [1, 3])])
