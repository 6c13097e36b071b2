"""An analysis that a launcher's tasks share gives the report of a single one."""

import os
import pty
import subprocess

import pytest

from harness import shared_analysis
from harness.process import Command, run


@pytest.fixture(scope="module")
def trace(pinwatch, standin, builder, openmpi):
    return shared_analysis.record_jobs(pinwatch, standin, builder, openmpi)


def write_parts(pinwatch, mpi, directory, parts, *options):
    task = Command([pinwatch.binary, "analyze", directory, "--parts", parts, *options])
    return run(mpi.launch(task, ranks=3)).expect(0)


@pytest.mark.parametrize("options", [(), ("--as", "openmpi-4.0.1")], ids=["plain", "as"])
def test_tasks_share_one_directory(pinwatch, trace, mpi, tmp_path, options):
    assert write_parts(pinwatch, mpi, trace.directory, tmp_path, *options).stdout == ""
    assert len(list(tmp_path.rglob("*.part"))) == len(trace.files())
    shared_analysis.assert_merges_to_the_same(trace, tmp_path, *options)


@pytest.mark.parametrize("parts", ["parts", "parts/$OMPI_COMM_WORLD_RANK"], ids=["shared", "local"])
def test_each_task_sees_only_its_own_host(pinwatch, trace, openmpi, tmp_path, parts):
    shared_analysis.spread_over_hosts(trace, tmp_path, hosts=2)
    # The third task's host had no rank.
    script = f'exec "$0" analyze "host$OMPI_COMM_WORLD_RANK" --parts "{parts}"'
    job = openmpi.launch(Command(["sh", "-c", script, pinwatch.binary]), ranks=3)
    assert "host2" in run(job, cwd=tmp_path).expect(0).stderr
    shared_analysis.assert_merges_to_the_same(trace, tmp_path / "parts")


def test_a_task_that_died_leaves_the_report_incomplete(pinwatch, trace, openmpi, tmp_path):
    write_parts(pinwatch, openmpi, trace.directory, tmp_path)
    part = min(tmp_path.rglob("*.part"))
    part.write_text("")
    text = pinwatch("merge", tmp_path, "--fail-on", "never").expect(3).stdout
    assert part.name in text
    assert "has no trace of rank" in text


def test_a_second_analysis_is_not_mixed_with_the_first(pinwatch, trace, openmpi, tmp_path):
    write_parts(pinwatch, openmpi, trace.directory, tmp_path, "--as", "ucx")
    write_parts(pinwatch, openmpi, trace.directory, tmp_path)
    shared_analysis.assert_merges_to_the_same(trace, tmp_path)


def test_a_directory_without_parts_gives_2(pinwatch, tmp_path):
    assert "--parts" in pinwatch("merge", tmp_path).expect(2).stderr


def test_progress_shows_on_a_terminal_only(pinwatch, trace):
    assert trace.analyze().stderr == ""
    ours, theirs = pty.openpty()
    words = [pinwatch.binary, "analyze", trace.directory]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    assert f"/{len(trace.files())} traces" in os.read(ours, 1 << 16).decode()
    os.close(ours)
