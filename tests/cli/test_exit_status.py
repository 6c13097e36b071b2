"""The exit statuses, which scripts depend on."""

import pytest

from harness import routes
from harness.process import Command, run


@pytest.fixture(scope="module")
def clean_job(builder, openmpi):
    return openmpi.launch(routes.program(builder, openmpi, "send:pool"))


def test_a_clean_run_gives_0(pinwatch, clean_job, tmp_path):
    run(pinwatch.wrap(clean_job, "run"), cwd=tmp_path).expect(0)


def test_a_run_with_findings_gives_1(pinwatch, resize, tmp_path):
    run(pinwatch.wrap(resize, "run", "--as", "openmpi-4.0.1"), cwd=tmp_path).expect(1)


@pytest.mark.parametrize(
    ("fail_on", "if_latent", "if_likely"),
    [("latent", 1, 1), ("likely", 0, 1), ("confirmed", 0, 0), ("never", 0, 0)],
)
def test_fail_on_sets_the_level_that_gives_1(resized, fail_on, if_latent, if_likely):
    resized.analyze("--fail-on", fail_on).expect(if_latent)
    resized.analyze("--fail-on", fail_on, "--as", "openmpi-4.0.1").expect(if_likely)


@pytest.mark.parametrize("command", ["analyze", "dump"])
@pytest.mark.parametrize(
    "files",
    [None, {}, {"notes.txt": "no trace\n"}, {"other.pwt": "another program's file\n" * 500}],
    ids=["missing", "empty", "foreign", "foreign-with-our-suffix"],
)
def test_a_directory_with_no_trace_gives_2_and_is_named(pinwatch, tmp_path, command, files):
    directory = tmp_path / "elsewhere"
    if files is not None:
        directory.mkdir()
        for name, text in files.items():
            (directory / name).write_text(text)
    result = pinwatch(command, directory).expect(2)
    assert result.stdout == ""
    assert str(directory) in result.stderr
    assert "panicked" not in result.stderr


@pytest.mark.parametrize("arguments", [(), ("frobnicate",), ("run",), ("analyze", "--format")])
def test_bad_usage_gives_2(pinwatch, arguments):
    assert pinwatch(*arguments).expect(2).stderr


def test_an_unknown_stack_gives_2_and_lists_the_known_ones(resized):
    assert "openmpi-4.0.1" in resized.analyze("--as", "openmpi-99").expect(2).stderr


def test_a_job_in_which_nothing_was_traced_gives_3(pinwatch, tmp_path):
    assert "MPI" in pinwatch("run", "--", "true", cwd=tmp_path).expect(3).stderr
    report = pinwatch.record(Command(["true"])).report()
    assert (report.status, report["complete"], report.findings) == (3, False, [])
    assert report["incomplete"]


def test_a_missing_rank_gives_3(pinwatch, clean_job):
    recording = pinwatch.record(clean_job)
    recording.files()[0].unlink()
    report = recording.report()
    (survivor,) = report["processes"]
    assert (report.status, report["complete"]) == (3, False)
    assert str(1 - survivor["rank"]) in " ".join(report["incomplete"])


def test_a_failed_job_gives_4_after_the_report(pinwatch, resize, tmp_path):
    job = resize.under("sh", "-c", '"$@"; exit 57', "sh")
    result = run(pinwatch.wrap(job, "run"), cwd=tmp_path).expect(4)
    assert "stale-registration" in result.stderr
    assert "57" in result.stderr


def test_record_exits_as_the_job_does(pinwatch):
    pinwatch.record(Command(["sh", "-c", "exit 57"]), status=57)
    killed = pinwatch.record(Command(["sh", "-c", "kill -KILL $$"]), status=None)
    killed.job.expect(-9, 128 + 9)
