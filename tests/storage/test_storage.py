"""Wherever the trace goes, and whether or not it fits, the job gives its own results."""

import sys

import pytest

from harness import filesystems, long_run
from harness.long_run import CALLS_TO_WRAP, SMALLEST_RING
from harness.paths import CUDA_PROGRAMS
from harness.process import run

WARNING = "pinwatch: warning:"
WITHOUT_PRIVILEGES = ("unshare", "--map-user=1", "--map-group=1")


@pytest.fixture(scope="module")
def program(standin, openmpi):
    return long_run.program(standin, openmpi, "cured", CALLS_TO_WRAP)


@pytest.fixture(scope="module")
def job(openmpi, program):
    return openmpi.launch(program)


@pytest.fixture(scope="module")
def faulty_job(standin, openmpi):
    return openmpi.launch(long_run.program(standin, openmpi, "faulty", CALLS_TO_WRAP))


@pytest.fixture(scope="module")
def assert_unharmed(job):
    """A check that a job gave the untraced results, and one warning that names `cause`."""
    untraced = run(job).expect(0).stdout

    def check(result, cause):
        assert result.expect(0).stdout == untraced
        (warning,) = [line for line in result.stderr.splitlines() if WARNING in line]
        assert cause in warning

    return check


def assert_incomplete(trace):
    report = trace.report()
    assert (report.status, report["complete"], report.findings) == (3, False, [])


def over_tcp(command):
    """Open MPI's shared memory lies in files, which a limit on their size would break."""
    return command.with_env(
        {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "PMIX_MCA_gds": "hash"}
    )


@pytest.mark.parametrize(
    "disk",
    [filesystems.FULL_TMPFS, filesystems.tmpfs(12), filesystems.tmpfs(1024)],
    ids=["from-the-start", "at-once", "later"],
)
def test_a_full_disk(pinwatch, job, assert_unharmed, disk):
    recording = disk.record(pinwatch, job)
    assert_unharmed(recording.job, "No space left")
    assert_incomplete(recording)


def test_a_hazard_is_still_found_in_the_room_that_there_was(pinwatch, faulty_job):
    report = filesystems.tmpfs(2048).record(pinwatch, faulty_job).report()
    long_run.assert_both_hazards_are_told(report)
    assert not report["complete"]


@pytest.mark.full
def test_a_copy_on_write_disk_that_fills_after_the_ring_has_its_size(pinwatch, standin, openmpi):
    # Snapshots keep the old blocks, so that overwriting needs room too.
    fill = """(
        until [ "$(cat mnt/trace/*/*.pwt | wc -c)" = 2097152 ]; do sleep 0.01; done
        /usr/bin/btrfs subvolume snapshot mnt mnt/snapshot; cat /dev/zero >mnt/filler
    ) 2>/dev/null & true"""
    job = openmpi.launch(long_run.program(standin, openmpi, "cured", 3_000_000))
    recording = filesystems.btrfs(f"{{ {fill}; }}").record(pinwatch, job.with_env(SMALLEST_RING))
    assert recording.job.expect(0).stdout == run(job).expect(0).stdout
    assert recording.job.stderr.count(WARNING) == 1
    assert_incomplete(recording)


@pytest.mark.parametrize("limit", [0, 5000, 300_000])
def test_a_file_size_limit(pinwatch, openmpi, program, assert_unharmed, limit):
    job = over_tcp(openmpi.launch(program.under("prlimit", f"--fsize={limit}")))
    recording = pinwatch.record(job)
    assert_unharmed(recording.job, "File too large")
    assert_incomplete(recording)


@pytest.mark.parametrize("limit", [5000, 300_000])
def test_a_growth_that_is_cut_short_leaves_no_damage(pinwatch, openmpi, program, limit):
    # SIGKILL cuts the same write short, but only by chance.
    job = over_tcp(openmpi.launch(program.under("prlimit", f"--fsize={limit}")))
    recording = pinwatch.record(job)
    assert "File too large" in recording.job.stderr
    assert "damaged" not in recording.analyze().expect(3).stdout


def test_a_file_size_limit_on_pinwatch_itself(pinwatch, job, assert_unharmed, tmp_path):
    recorder = over_tcp(pinwatch.wrap(job, "record", "-o", tmp_path))
    assert_unharmed(run(recorder.under("prlimit", "--fsize=300000")), "File too large")
    assert_incomplete(pinwatch.trace(tmp_path))


def test_a_directory_that_the_ranks_cannot_write(pinwatch, job, assert_unharmed, tmp_path):
    directory = tmp_path / "locked"
    directory.mkdir(mode=0o500)
    settings = {"LD_PRELOAD": str(pinwatch.library()), "PINWATCH_DIR": str(directory)}
    assert_unharmed(run(job.with_env(settings).under(*WITHOUT_PRIVILEGES)), str(directory))


def test_a_directory_that_pinwatch_cannot_write(pinwatch, job, assert_unharmed, tmp_path):
    directory = tmp_path / "locked"
    directory.mkdir(mode=0o500)
    recorder = pinwatch.wrap(job, "record", "-o", directory).under(*WITHOUT_PRIVILEGES)
    assert_unharmed(run(recorder), str(directory))
    run(pinwatch.wrap(job, "run", "-o", directory).under(*WITHOUT_PRIVILEGES)).expect(3)


def test_a_warning_that_cannot_be_printed_does_not_end_the_job(pinwatch, standin):
    program = standin.program(CUDA_PROGRAMS / "registered.c").with_arguments("cycles")
    closed_pipe = "import os, signal, sys; r, w = os.pipe(); os.dup2(w, 2); os.close(r); "
    then_run = "signal.signal(signal.SIGPIPE, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    settings = {"LD_PRELOAD": str(pinwatch.library()), "PINWATCH_DIR": "/dev/null/trace"}
    job = program.with_env(settings)
    assert WARNING in run(job).expect(0).stderr
    result = run(job.under(sys.executable, "-c", closed_pipe + then_run))
    assert result.expect(0).stdout == "cycles ok\n"


@pytest.mark.parametrize(
    "file_system",
    [
        pytest.param(filesystems.RAMFS, id="ramfs"),
        pytest.param(filesystems.FUSE, id="fuse", marks=pytest.mark.full),
    ],
)
def test_a_file_system_on_which_the_trace_is_not_mapped(pinwatch, faulty_job, file_system):
    recording = file_system.record(pinwatch, faulty_job.with_env(SMALLEST_RING))
    assert WARNING not in recording.job.expect(0).stderr
    report = recording.report()
    long_run.assert_both_hazards_are_told(report)
    assert report["complete"]
