"""Ranks on other hosts are traced, although they inherit nothing, and keep their own settings."""

import shutil

import pytest

from harness.cluster import on_two_hosts
from harness.hosts import HOSTS, assert_finds_only_the_hazard
from harness.mpi import FAMILIES, mpi_named
from harness.process import Command, run

FULL = pytest.mark.full
OPEN_MPIS = ("openmpi", pytest.param("openmpi5", marks=FULL))
LAUNCHERS = (*FAMILIES, *(pytest.param(name, marks=FULL) for name in ("openmpi5", "mpich5")))
TOOL_OUTPUT = "tool: 2 transfers"


@pytest.fixture
def job(builder, library, tmp_path):
    mpi = mpi_named(library)
    program = Command([builder.program(HOSTS / "settings.c", mpi=mpi)])

    def command(*options, wrapper=(), unshared=()):
        rank = program.under(*wrapper)
        return on_two_hosts(mpi, rank, *options, scratch=tmp_path, unshared=unshared)

    return command


def settings_of_rank_1(directory):
    on_other_host, mine, limit = (directory / "settings.1").read_text().splitlines()
    assert on_other_host == "yes"
    return mine, limit


@pytest.mark.parametrize("library", LAUNCHERS)
def test_a_script_can_launch_on_other_hosts(pinwatch, job, tmp_path):
    script = Command(["sh", "-c", str(job())], {"PINWATCH_MAX_MIB": "32"})
    run(pinwatch.wrap(script, "record", "-o", "a dir"), cwd=tmp_path).expect(0)
    assert_finds_only_the_hazard(pinwatch.trace(tmp_path / "a dir"), ranks=2)
    assert settings_of_rank_1(tmp_path) == ("", "32")


@pytest.mark.parametrize("library", OPEN_MPIS)
@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["-x", "MINE"], {}),
        (["--mca", "mca_base_env_list", "MINE"], {}),
        ([], {"OMPI_MCA_mca_base_env_list": "MINE"}),
    ],
    ids=["x", "list-option", "list-variable"],
)
def test_the_users_own_variables_still_arrive(pinwatch, job, options, env):
    recording = pinwatch.record(job(*options).with_env({"MINE": "kept", **env}))
    assert_finds_only_the_hazard(recording, ranks=2)
    assert settings_of_rank_1(recording.cwd) == ("kept", "")


@pytest.mark.parametrize("library", ["openmpi"])
def test_the_users_own_daemon_command_is_still_used(pinwatch, job, tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("orte_launch_agent = env MINE=kept orted\n")
    recording = pinwatch.record(job().with_env({"HOME": str(tmp_path)}))
    assert_finds_only_the_hazard(recording, ranks=2)
    assert settings_of_rank_1(recording.cwd) == ("kept", "")


@pytest.mark.parametrize("library", LAUNCHERS)
@pytest.mark.parametrize("way", ["inherited", "option"])
def test_the_users_own_preload_still_arrives(pinwatch, builder, job, library, way):
    mpi = mpi_named(library)
    tool = str(builder.library(HOSTS / "tool.c", mpi=mpi))
    options = {
        ("openmpi", "inherited"): ["-x", "LD_PRELOAD"],
        ("openmpi", "option"): ["-x", f"LD_PRELOAD={tool}"],
        ("mpich", "inherited"): [],
        ("mpich", "option"): ["-genv", "LD_PRELOAD", tool],
    }[mpi.family, way]
    env = {"LD_PRELOAD": tool} if way == "inherited" else {}
    recording = pinwatch.record(job(*options).with_env(env))
    assert recording.job.stdout.count(TOOL_OUTPUT) == 2
    assert_finds_only_the_hazard(recording, ranks=2)


@pytest.mark.parametrize("library", LAUNCHERS)
def test_ranks_that_each_record_meet_in_one_run(pinwatch, job, tmp_path):
    wrapper = (pinwatch.binary, "record", "-o", "trace", "--")
    for _ in range(2):
        run(job(wrapper=wrapper), cwd=tmp_path).expect(0)
    assert len(list(tmp_path.glob("trace/run-*"))) == 2
    assert_finds_only_the_hazard(pinwatch.trace(tmp_path / "trace"), ranks=2)


@pytest.mark.parametrize("library", LAUNCHERS)
def test_without_a_shared_path_the_job_runs_and_the_report_says_what_to_do(pinwatch, job, tmp_path):
    local = tmp_path / "local"
    local.mkdir()
    command = job(unshared=[local]).with_env({"HOME": "/nonexistent", "XDG_CACHE_HOME": ""})
    result = run(pinwatch.wrap(command, "run", "-o", local), cwd=tmp_path).expect(3)
    assert result.stdout.count("survived") == 2
    report = " ".join(result.stderr.split())
    assert "no trace of rank 1" in report
    assert "`pinwatch record` once per rank" in report


@pytest.mark.parametrize("library", ["mpich"])
def test_the_directories_of_several_hosts_can_be_copied_together(pinwatch, job, tmp_path):
    script = f'{pinwatch.binary} record -o "host-$ON_OTHER_HOST" -- "$0"'
    run(job(wrapper=("sh", "-c", script)), cwd=tmp_path).expect(0)
    assert pinwatch.trace(tmp_path / "host-").report().status == 3
    for directory in ("host-", "host-yes"):
        shutil.copytree(tmp_path / directory, tmp_path / "all" / directory)
    assert_finds_only_the_hazard(pinwatch.trace(tmp_path / "all"), ranks=2)


@pytest.mark.parametrize("library", FAMILIES)
def test_no_home_directory_is_needed(pinwatch, job):
    recording = pinwatch.record(job().with_env({"HOME": "/nonexistent", "XDG_CACHE_HOME": ""}))
    assert recording.job.stderr == ""
    assert_finds_only_the_hazard(recording, ranks=2)
