"""What a report says of the run itself: the library, the cache and mpi_leave_pinned."""

import socket

import pytest

from harness import routes


@pytest.fixture
def describe(pinwatch, builder):
    def processes(mpi, *options, env=None):
        job = mpi.launch(routes.program(builder, mpi, "send:pool"), *options)
        found = pinwatch.record(job.with_env(env or {})).report()["processes"]
        assert [process["rank"] for process in found] == [0, 1]
        return found

    return processes


@pytest.fixture
def home_with_leave_pinned_0(tmp_path):
    settings = tmp_path / ".openmpi/mca-params.conf"
    settings.parent.mkdir()
    settings.write_text("# mpi_leave_pinned = 1\nmpi_leave_pinned = 0\n")
    return tmp_path


def assert_leave_pinned(processes, value, source):
    for process in processes:
        assert process["leave_pinned"]["value"] == value
        assert source in process["leave_pinned"]["source"]


def test_each_process_is_identified(describe, mpi):
    processes = describe(mpi)
    assert len({process["pid"] for process in processes}) == 2
    for process in processes:
        assert (process["mpi"], process["host"]) == (mpi.title, socket.gethostname())
        assert process["transport"]
        assert process["cache"] == "none"


def test_leave_pinned_stays_undecided_without_rdma(describe, openmpi):
    assert_leave_pinned(describe(openmpi), -1, "default")


def test_leave_pinned_from_the_command_line_does_not_mean_a_cache(describe, openmpi):
    processes = describe(openmpi, "--mca", "mpi_leave_pinned", "1")
    assert_leave_pinned(processes, 1, "environment or command line")
    assert {process["cache"] for process in processes} == {"none"}


def test_leave_pinned_from_a_file(describe, openmpi, home_with_leave_pinned_0):
    home = home_with_leave_pinned_0
    processes = describe(openmpi, env={"HOME": str(home)})
    assert_leave_pinned(processes, 0, f"file {home}/.openmpi/mca-params.conf")


def test_the_environment_overrides_a_file(describe, openmpi, home_with_leave_pinned_0):
    env = {"HOME": str(home_with_leave_pinned_0), "OMPI_MCA_mpi_leave_pinned": "1"}
    assert_leave_pinned(describe(openmpi, env=env), 1, "environment or command line")


def test_mpich_has_no_leave_pinned(describe, mpich):
    assert [process["leave_pinned"] for process in describe(mpich)] == [None, None]
