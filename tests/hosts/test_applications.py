"""Real programs give the same results traced as untraced, a complete trace and no finding."""

import re
import tempfile
from pathlib import Path

import pytest

from harness import applications, extras
from harness.paths import ROOT
from harness.process import Command, output_of, run
from harness.watching import access_line

pytestmark = pytest.mark.full

MPI4PY = ROOT / "target/mpi4py"
# Only ends a hang.
SECONDS = 3600


@pytest.fixture
def assert_undisturbed(pinwatch, tmp_path):
    """A check that runs a job untraced, and then recorded with each list of options."""

    def run_in_new_directory(command):
        cwd = Path(tempfile.mkdtemp(dir=tmp_path))
        command = command.with_env({"OMPI_MCA_mpi_yield_when_idle": "1"})
        return run(command, cwd=cwd, timeout=SECONDS).expect(0), cwd

    def check(job, results, modes=((), ("--verify",), ("--watch-access",)), early_accesses=()):
        untraced = results(*run_in_new_directory(job))
        for options in modes:
            result, cwd = run_in_new_directory(pinwatch.wrap(job, "record", *options))
            assert results(result, cwd) == untraced
            trace = pinwatch.trace(cwd / "pinwatch-trace")
            assert "MPI_" in pinwatch("dump", trace.directory, "--rank", "0").expect(0).stdout
            report = trace.report()
            if early_accesses and "--watch-access" in options:
                assert report["complete"]
                assert [access_line(it) for it in report.findings] == early_accesses
            else:
                report.assert_silent()

    return check


def test_lammps(assert_undisturbed, openmpi, work):
    job = openmpi.launch(applications.lammps(work, cells=12, steps=200))
    assert_undisturbed(job, applications.lammps_results)


def test_hpcc(assert_undisturbed, openmpi):
    assert_undisturbed(openmpi.launch(applications.hpcc()), applications.hpcc_results)


@pytest.mark.parametrize("options", [(), ("-a", "-I")], ids=["one-buffer", "preposted-apart"])
def test_netpipe(assert_undisturbed, mpi, options):
    job = mpi.launch(applications.netpipe(mpi, 8 << 20, *options))
    assert_undisturbed(job, applications.netpipe_results)


def test_netpipe_really_sends_from_the_buffer_of_a_preposted_receive(pinwatch, mpi):
    report = pinwatch.record(mpi.launch(applications.netpipe(mpi, 1000, "-a"))).report()
    assert report.verdicts == {("overlapping-buffers", "confirmed")}


def test_gromacs(assert_undisturbed, openmpi, work):
    # Two ranks exchange halos, and the third serves them the long-range forces.
    job = openmpi.launch(applications.gromacs(work).with_arguments("-npme", "1"), ranks=3)
    assert_undisturbed(job, applications.gromacs_results)


def mpi4py_results(_job, cwd):
    """Each rank's verdict on each test."""
    logs = [file.read_text() for file in sorted(cwd.glob("rank-*.log"))]
    verdicts = [re.findall(r"^(\w+ \(\S+\)) \.\.\. (\w+)", log, re.MULTILINE) for log in logs]
    assert sum(verdict == "ok" for _, verdict in verdicts[0]) > 1500
    return verdicts


def test_mpi4py(assert_undisturbed, mpi, tmp_path):
    extras.install("mpi4py")
    # The wheel wants MPICH's library by its usual name.
    library = output_of("gcc", "-print-file-name=libmpich.so.12").strip()
    (tmp_path / "libmpi.so.12").symlink_to(library)
    settings = {"MPI4PY_MPIABI": mpi.family, "LD_LIBRARY_PATH": str(tmp_path)}
    suite = Command([MPI4PY / "venv/bin/python", MPI4PY / "test/main.py", "-v"], settings)
    # Open MPI's spawning hangs now and then, untraced too.
    suite = suite.with_arguments("-e", "test_spawn")
    suite = suite.under("sh", "-c", 'exec "$@" 2>"rank-$OMPI_COMM_WORLD_RANK$PMI_RANK.log"', "sh")
    # MPICH never yields while it waits, so two ranks crawl wherever they lack a core each.
    ranks = 1 if mpi.family == "mpich" else 2
    # With two ranks, one test really reads the result of an MPI_Iallreduce that is pending.
    early = [("test_ulfm.py", 113)] if ranks == 2 else []
    modes = [(), ("--watch-access",)]
    assert_undisturbed(mpi.launch(suite, ranks=ranks), mpi4py_results, modes, early)
