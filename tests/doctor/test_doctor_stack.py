"""`doctor` under real launchers, on a machine with no RDMA."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import routes
from harness.cluster import on_two_hosts, one_node_slurm
from harness.cuda import require_gpu
from harness.mpi import EVERY_MPI, mpi_named
from harness.paths import MPI_PROGRAMS, SCRIPTS
from harness.process import Command, output_of, run
from harness.stack_doctor import CUDA_ROUTE, ROUTES, Checkup

PROGRAMS = MPI_PROGRAMS / "doctor"
NO_PROGRAM = Command([])
RIGHT = ("ok", "ok")


@pytest.fixture
def doctor(pinwatch, tmp_path):
    def doctor(launcher, *options):
        return run(pinwatch.wrap(launcher, "doctor", "--format", "json", *options), cwd=tmp_path)

    return doctor


@pytest.fixture
def faulty_launcher(builder, openmpi, tmp_path):
    faults = builder.library(PROGRAMS / "faults.c")
    settings = Command(["env", f"LD_PRELOAD={faults}", f"HUNG_PIDS={tmp_path / 'hung'}"])
    return openmpi.launch(settings)


def assert_ran_and_proved_nothing(checkup):
    assert {checkup.outcomes[route] for route in routes.ROUTES} == {RIGHT}
    assert checkup.stale == dict.fromkeys(ROUTES)
    assert (checkup["rdma"], checkup.status) == ("unused", 3)
    assert "proves nothing" in checkup.diagnoses["no-rdma"]["message"]


def is_running(pid):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("library", EVERY_MPI)
def test_it_finds_each_launchers_library_and_leaves_no_file(doctor, library, tmp_path):
    mpi, options = mpi_named(library), []
    if library.endswith("-abi"):
        prefix = Path(mpi.tool_pattern).parents[1]
        options = ["--mpi-library", prefix / "lib/libmpi_abi.so"]
    launcher = mpi.launch(NO_PROGRAM).with_env({"TMPDIR": str(tmp_path)})
    checkup = Checkup(doctor(launcher, *options))
    assert checkup["stack"]["job"]["mpi"].startswith(mpi.title)
    assert_ran_and_proved_nothing(checkup)
    assert list(tmp_path.glob("pinwatch*")) == []


def test_the_text_calls_no_route_ok_without_rdma(pinwatch, openmpi):
    text = run(pinwatch.wrap(openmpi.launch(NO_PROGRAM), "doctor")).expect(3).stdout
    stack = text[text.index("MPI stack") :]
    assert "ok" not in stack.split()
    assert "no RDMA" in stack
    assert "nothing proved" in stack.splitlines()[-1]


def test_with_no_launcher_no_route_is_listed(pinwatch):
    checkup = Checkup(pinwatch("doctor", "--format", "json"))
    assert (checkup["stack"], checkup["release_routes"]) == (None, [])


@pytest.mark.full
def test_more_ranks_and_labelled_output(doctor, mpi):
    label = "--tag-output" if mpi.family == "openmpi" else "-prepend-rank"
    checkup = Checkup(doctor(mpi.launch(NO_PROGRAM, label, ranks=3)))
    assert checkup["stack"]["job"]["ranks"] == 3
    assert_ran_and_proved_nothing(checkup)


def test_one_rank_proves_nothing(doctor, mpi):
    checkup = Checkup(doctor(mpi.launch(NO_PROGRAM, ranks=1)))
    assert (checkup.status, checkup.stale) == (3, dict.fromkeys(ROUTES))
    assert "one-rank" in checkup.diagnoses


@pytest.mark.parametrize("library", ["openmpi", pytest.param("mpich", marks=pytest.mark.full)])
def test_hosts_need_no_shared_directory(doctor, library, tmp_path):
    unshared = tmp_path / "unshared"
    unshared.mkdir()
    settings = Command(["env", f"TMPDIR={unshared}", f"XDG_CACHE_HOME={unshared}"])
    launcher = on_two_hosts(mpi_named(library), settings, scratch=tmp_path, unshared=[unshared])
    assert_ran_and_proved_nothing(Checkup(doctor(launcher)))


def test_the_limit_on_locked_memory_is_the_lowest_inside_the_ranks(doctor, mpich):
    script = 'ulimit -S -l $((64 - 32 * PMI_RANK)) && exec "$@"'
    checkup = Checkup(doctor(mpich.launch(Command(["sh", "-c", script, "sh"]))))
    assert checkup["stack"]["job"]["memlock_bytes"] == 32 << 10


def test_a_library_that_exports_munmap_and_free_gets_the_calls(doctor, builder, mpich, tmp_path):
    library = builder.library(PROGRAMS / "interposing.c", mpi=mpich, flags=["-fno-builtin"])
    launcher = mpich.launch(NO_PROGRAM).with_env({"HEARD": str(tmp_path / "heard")})
    # UCX would patch the function out.
    launcher = launcher.with_env({"UCX_MEM_MMAP_HOOK_MODE": "none"})
    assert_ran_and_proved_nothing(Checkup(doctor(launcher, "--mpi-library", library)))
    assert set((tmp_path / "heard").read_text().split()) == {"munmap", "free"}


@pytest.mark.full
def test_a_hang_or_crash_costs_no_other_route_and_leaves_no_rank(doctor, faulty_launcher, tmp_path):
    checkup = Checkup(doctor(faulty_launcher, "--transfer-timeout", "3"))
    failed = {"punch": "hung", "shmdt": "crashed", "trim": "untested", "raw-trim": "untested"}
    assert {route: checkup.outcomes[route] for route in routes.ROUTES} == {
        route: (failed[route], "untested") if route in failed else RIGHT for route in routes.ROUTES
    }
    assert "before the release" in checkup.routes["trim"]["reason"]
    assert (checkup.status, checkup.stale) == (1, dict.fromkeys(ROUTES))
    assert "hangs after a release by punch" in checkup.diagnoses["release-breaks-job"]["message"]
    assert not any(map(is_running, (tmp_path / "hung").read_text().split()))


@pytest.mark.full
def test_killing_doctor_ends_the_ranks(pinwatch, faulty_launcher, tmp_path):
    command, hung = pinwatch.wrap(faulty_launcher, "doctor"), tmp_path / "hung"
    with subprocess.Popen(command.words, env={**os.environ, **command.env}) as process:
        wait_until(lambda: hung.exists() and hung.read_text())
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(hung.read_text().strip()))


def test_the_wrong_library_is_noticed(doctor, openmpi, mpich):
    result = doctor(openmpi.launch(NO_PROGRAM), "--mpi-library", mpich.library()).expect(2)
    assert "2 processes took itself for a job of one rank" in result.stderr


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--", "no-such-launcher"], "cannot start no-such-launcher"),
        (["--", "sh", "-c", "echo no slots; exit 9"], "no slots\npinwatch: error: no rank"),
        (["--start-timeout", "1", "--", "sh", "-c", "sleep 600"], "--start-timeout"),
        (["--mpi-library", "/no/libmpi.so", "--", "env"], "/no/libmpi.so"),
        (["--mpi-library", "/bin/sh", "--", "env"], "no MPI_Init"),
        (["--save", "/no/profile", "--", "no-such-launcher"], "no directory /no"),
        (["--load", "profile", "--", "mpirun"], "cannot be used with"),
    ],
)
def test_bad_usage_names_its_cause(pinwatch, words, error):
    result = pinwatch("doctor", *words).expect(2)
    assert (result.stdout, error in result.stderr) == ("", True), result


def test_a_profile_holds_no_secret_and_gives_the_same_report(doctor, pinwatch, openmpi, tmp_path):
    settings = Command(["env", "UCX_TOKEN=hunter2"], {"OMPI_MCA_site": "hunter2"})
    profile = tmp_path / "profile.json"
    measured = Checkup(doctor(openmpi.launch(settings), "--save", profile))
    assert "hunter2" not in profile.read_text()
    loaded = Checkup(pinwatch("doctor", "--load", profile, "--format", "json"))
    assert (loaded, loaded.status) == (measured, 3)


@pytest.mark.full
def test_the_stand_ins_free_gives_the_address_other_pages(doctor, standin, openmpi):
    launcher = openmpi.launch(Command(["env", f"LD_LIBRARY_PATH={standin.directory}"]))
    checkup = Checkup(doctor(launcher))
    assert (checkup.outcomes[CUDA_ROUTE], checkup.routes[CUDA_ROUTE]["new_pages"]) == (RIGHT, True)


@pytest.mark.gpu
def test_the_real_free_gives_the_address_other_pages_and_proves_nothing(doctor, openmpi):
    require_gpu()
    checkup = Checkup(doctor(openmpi.launch(NO_PROGRAM)))
    route = checkup.routes[CUDA_ROUTE]
    assert (checkup.outcomes[CUDA_ROUTE], route["new_pages"], route["stale"]) == (RIGHT, True, None)
    assert "proves nothing" in checkup.diagnoses["no-rdma"]["message"]
    assert checkup.status != 0


@pytest.mark.full
def test_under_srun_the_library_suits_the_interface(doctor, openmpi, mpich, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    output_of(SCRIPTS / "install-extra", "slurmctld", "slurmd", "slurm-client", timeout=1800)
    with one_node_slurm(tmp_path) as slurm:
        for interface, mpi in (("pmix", openmpi), ("pmi2", mpich)):
            srun = slurm.inside(Command(["srun", f"--mpi={interface}", "--ntasks=2"]))
            checkup = Checkup(doctor(srun))
            assert (checkup["stack"]["launcher"], checkup["stack"]["job"]["mpi"]) == (
                "srun",
                mpi.title,
            )
            assert_ran_and_proved_nothing(checkup)
        bare = doctor(slurm.inside(Command(["srun", "--mpi=none", "--ntasks=2"])))
        assert "--mpi=pmix" in bare.expect(2).stderr
