"""Jobs under a real Slurm."""

import os

import pytest

from harness import gate, particles, shared_analysis
from harness.cluster import one_node_slurm
from harness.hosts import HOSTS, assert_finds_only_the_hazard
from harness.paths import SCRIPTS
from harness.process import Command, output_of, run

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    output_of(SCRIPTS / "install-extra", "slurmctld", "slurmd", "slurm-client", timeout=1800)
    with one_node_slurm(tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def program(builder, mpi):
    return Command([builder.program(HOSTS / "settings.c", mpi=mpi)])


def srun(mpi, rank):
    interface = "pmix" if mpi.family == "openmpi" else "pmi2"
    return rank.under("srun", f"--mpi={interface}", "--ntasks=2")


def test_around_srun(pinwatch, slurm, mpi, program, tmp_path):
    run(slurm.inside(pinwatch.wrap(srun(mpi, program), "record")), cwd=tmp_path).expect(0)
    assert_finds_only_the_hazard(pinwatch.trace(tmp_path / "pinwatch-trace"), ranks=2)


def test_under_srun_each_step_is_a_run(pinwatch, slurm, mpi, program, tmp_path):
    step = srun(mpi, pinwatch.wrap(program, "record"))
    allocation = Command(["salloc", "--ntasks=2", "sh", "-c", f"{step} && {step}"])
    run(slurm.inside(allocation), cwd=tmp_path).expect(0)
    runs = list(tmp_path.glob("pinwatch-trace/run-*"))
    assert len(runs) == 2
    for directory in runs:
        assert_finds_only_the_hazard(pinwatch.trace(directory), ranks=2)


def test_mpirun_in_a_batch_job(pinwatch, slurm, mpi, program, tmp_path):
    script = pinwatch.wrap(mpi.launch(program), "record")
    batch = Command(["sbatch", "--wait", "--ntasks=2", "--wrap", str(script)])
    run(slurm.inside(batch), cwd=tmp_path).expect(0)
    assert_finds_only_the_hazard(pinwatch.trace(tmp_path / "pinwatch-trace"), ranks=2)


def test_tasks_share_an_analysis(pinwatch, slurm, standin, builder, openmpi, tmp_path):
    trace = shared_analysis.record_jobs(pinwatch, standin, builder, openmpi)
    shared_analysis.spread_over_hosts(trace, tmp_path, hosts=2)
    script = 'exec "$0" analyze "host$SLURM_PROCID" --parts parts'
    tasks = Command(["srun", "--ntasks=2", "sh", "-c", script, pinwatch.binary])
    run(slurm.inside(tasks), cwd=tmp_path).expect(0)
    shared_analysis.assert_merges_to_the_same(trace, tmp_path / "parts")


@pytest.mark.parametrize(
    ("halo", "status", "failures"),
    [(particles.FAULTY_HALO, 1, 2), (particles.CURED_HALOS[0], 0, 0)],
)
def test_the_batch_script_of_the_manual(
    pinwatch, slurm, standin, openmpi, tmp_path, halo, status, failures
):
    program = particles.program(standin, openmpi, halo)
    (tmp_path / "particles").symlink_to(program.words[0])
    (tmp_path / "gate.sh").write_text(gate.recipe("Slurm"))
    env = {**gate.installed(pinwatch), **program.env, "SLURM_MPI_TYPE": "pmix"}
    run(slurm.inside(Command(["sbatch", "--wait", "gate.sh"], env)), cwd=tmp_path).expect(status)
    (report,) = tmp_path.glob("pinwatch-*.xml")
    assert (
        gate.outcomes(gate.junit_cases(report.read_text())) == ["Passed"] + ["Failure"] * failures
    )
