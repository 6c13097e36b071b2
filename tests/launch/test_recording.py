"""The ways to start a recording, and where each leaves its trace and its report."""

import json

import pytest

from harness import particles
from harness.process import run

LATENT = {("stale-registration", "latent")}


@pytest.fixture(scope="module")
def program(standin, mpi):
    return particles.program(standin, mpi)


def test_run_leaves_standard_output_to_the_job(pinwatch, mpi, program, tmp_path):
    job = mpi.launch(program)
    result = run(pinwatch.wrap(job, "run"), cwd=tmp_path).expect(0)
    assert result.stdout == run(job).expect(0).stdout
    assert "stale-registration" in result.stderr
    assert len(list(tmp_path.glob("pinwatch-trace/run-*/*.pwt"))) == 2


def test_run_writes_the_report_to_a_file(pinwatch, mpi, program, tmp_path):
    options = ("-o", "a dir", "--format", "json", "--output", "report.json")
    run(pinwatch.wrap(mpi.launch(program), "run", *options), cwd=tmp_path).expect(0)
    written = json.loads((tmp_path / "report.json").read_text())
    analyzed = pinwatch.trace(tmp_path / "a dir").report()
    assert analyzed.verdicts == LATENT
    assert written["findings"] == analyzed["findings"]


def test_record_only_records(pinwatch, mpi, program):
    recording = pinwatch.record(mpi.launch(program))
    assert "stale-registration" not in recording.job.stdout + recording.job.stderr
    assert len(list(recording.directory.glob("run-*/*.pwt"))) == 2


def test_a_bare_preload_needs_nothing_else(pinwatch, mpi, program, tmp_path):
    directory = tmp_path / "trace"
    settings = {"LD_PRELOAD": str(pinwatch.library()), "PINWATCH_DIR": str(directory)}
    run(mpi.launch(program).with_env(settings), cwd=tmp_path).expect(0)
    assert len(list(directory.glob("*.pwt"))) == 2
    report = pinwatch.trace(directory).report()
    assert (report.verdicts, report["complete"]) == (LATENT, True)
