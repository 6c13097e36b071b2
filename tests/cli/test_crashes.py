"""A job that died is explained, fails the gate, and dies just as it does untraced."""

import json
import resource
import signal
import sys
from xml.etree import ElementTree

import pytest

from harness import endings
from harness.endings import DIES
from harness.paths import CUDA_PROGRAMS
from harness.process import Command, run
from harness.report import Event
from harness.source import marked

DEATHS = {
    "null": ("SIGSEGV", None, "store"),
    "released": ("SIGSEGV", None, "store"),
    "handler": ("SIGSEGV", None, "store"),
    "handler-aborts": ("SIGSEGV", None, "store"),
    "abort": ("SIGABRT", None, "abort"),
    "MPI_Abort": (None, 7, "MPI_Abort"),
    "exit": (None, 9, "exit"),
    "division": ("SIGFPE", None, "division"),
}


def slow_but(quick, cases):
    return [it if it in quick else pytest.param(it, marks=pytest.mark.full) for it in cases]


def first_dead(report):
    (post_mortem,) = report["post_mortems"]
    return report["processes"][post_mortem["first_death"]]


@pytest.fixture(scope="module")
def crashed(pinwatch, builder, openmpi):
    return pinwatch.record(endings.job(builder, openmpi, DIES, "null"), status=139)


@pytest.mark.parametrize("how", slow_but(["handler-aborts", "MPI_Abort", "exit"], DEATHS))
def test_the_first_death_is_named_at_its_line(pinwatch, builder, mpi, how):
    recording = pinwatch.record(endings.job(builder, mpi, DIES, how, ranks=2), status=None)
    report = recording.report()
    dead, (name, status, mark) = first_dead(report), DEATHS[how]
    assert (report.status, report.findings, dead["rank"]) == (4, [], 0)
    assert (dead["death"]["signal"], dead["death"]["status"]) == (name, status)
    assert Event(dead["death"]["step"]).line == marked(DIES, mark)


def test_the_text_gives_the_stack_and_where_the_others_were(crashed):
    text = crashed.analyze().expect(4).stdout
    store, caller, collective = (marked(DIES, it) for it in ("store", "caller", "collective"))
    assert "rank 2 died of SIGSEGV" in text
    assert "null pointer" in text
    assert f"#0 store at dies.c:{store.number}" in text
    assert f"#1 end at dies.c:{caller.number}" in text
    assert f"ranks 0, 1, 3 were in MPI_Allreduce in main at dies.c:{collective.number}" in text
    assert "pinwatch: no findings\n" not in text


def test_junit_and_sarif_get_an_error(crashed):
    cases = ElementTree.fromstring(crashed.analyze("--format", "junit").expect(4).stdout)
    (error,) = cases.iter("error")
    assert "rank 2 died of SIGSEGV" in error.attrib["message"]
    sarif = json.loads(crashed.analyze("--format", "sarif").expect(4).stdout)
    (invocation,) = sarif["runs"][0]["invocations"]
    assert not invocation["executionSuccessful"]
    assert "rank 2 died of SIGSEGV" in json.dumps(invocation)


def test_merge_gives_4_too(pinwatch, crashed, tmp_path):
    crashed.analyze("--parts", tmp_path).expect(0)
    assert "rank 2 died of SIGSEGV" in pinwatch("merge", tmp_path).expect(4).stdout


def test_findings_still_give_1(pinwatch, resize):
    recording = pinwatch.record(resize.under("sh", "-c", '"$@"; exit 57', "sh"), status=57)
    assert "exit status 57" in recording.analyze().expect(4).stdout
    recording.analyze("--fail-on", "latent").expect(1)


def test_a_command_that_expected_the_crash_has_not_failed(pinwatch, builder, openmpi):
    job = endings.job(builder, openmpi, DIES, "null", ranks=1).under("sh", "-c", '! "$@"', "sh")
    assert "died of SIGSEGV" in pinwatch.record(job).analyze().expect(0).stdout


@pytest.mark.parametrize(("how", "words"), [("null", "SIGSEGV"), ("status", "with status 5")])
def test_a_bare_preload_tells_of_a_failure(pinwatch, builder, mpich, tmp_path, how, words):
    env = {"LD_PRELOAD": str(pinwatch.library()), "PINWATCH_DIR": str(tmp_path)}
    run(Command([builder.program(DIES, mpi=mpich), how], env), cwd=tmp_path)
    assert words in pinwatch.trace(tmp_path).analyze().expect(4).stdout


def test_released_pages_are_named_with_their_release(pinwatch, builder, openmpi):
    job = endings.job(builder, openmpi, DIES, "released", ranks=1)
    death = first_dead(pinwatch.record(job, status=139).report())["death"]
    assert "byte 40 of 1 MiB" in death["fault"]
    assert Event(death["memory"][-1]).line == marked(DIES, "release")


@pytest.mark.parametrize(
    ("how", "words", "roles"),
    [
        ("pinned", "pinned host memory, which had been freed", ["allocation", "release"]),
        ("device", "device memory, which the CPU cannot", ["allocation"]),
    ],
)
def test_the_memory_of_a_gpu_driver_is_named(pinwatch, cuda, how, words, roles):
    source = CUDA_PROGRAMS / "bad_address.c"
    job = cuda.program(source).with_arguments(how)
    death = first_dead(pinwatch.record(job, status=-signal.SIGSEGV).report())["death"]
    assert words in death["fault"]
    assert [step["role"] for step in death["memory"]] == roles
    assert [Event(step).line for step in death["memory"]] == [
        marked(source, f"{how} {role}") for role in roles
    ]


def test_a_crash_under_python_has_the_scripts_line(pinwatch, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import ctypes\nfrom mpi4py import MPI\nctypes.string_at(8)\n")
    job = Command([sys.executable, "-X", "faulthandler", script], {"MPI4PY_MPIABI": "openmpi"})
    recording = pinwatch.record(job, status=-signal.SIGSEGV)
    assert "Fatal Python error: Segmentation fault" in recording.job.stderr
    assert Event(first_dead(recording.report())["death"]["step"]).line == ("script.py", 3)


@pytest.mark.parametrize("how", slow_but(["null", "handler"], [*DEATHS, "survives"]))
def test_handlers_cores_and_statuses_stay_as_they_were(pinwatch, builder, mpi, tmp_path, how):
    limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
    # Only a parent can tell whether a core was dumped.
    parent = (
        f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_CORE, ({limit}, {limit}));"
        "print(os.waitpid(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)[1])"
    )
    alone = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
    job = Command([sys.executable, "-c", parent, builder.program(DIES, mpi=mpi), how], alone)
    untraced, traced = run(job, cwd=tmp_path), pinwatch.record(job).job
    assert traced.stdout == untraced.stdout
    for sign in ("Process received signal", "Caught signal"):
        assert (sign in traced.stderr) == (sign in untraced.stderr)


def test_a_fault_that_was_handled_is_no_death(pinwatch, builder, mpi):
    recording = pinwatch.record(endings.job(builder, mpi, DIES, "survives", ranks=1))
    assert recording.job.stdout == "survived with its own handler\n"
    assert recording.report()["post_mortems"] == []
    recording.report().assert_silent()
    job = endings.job(builder, mpi, DIES, "survives-until-killed", ranks=1)
    report = pinwatch.record(job, status=None).report()
    assert (report.status, report["processes"][0]["death"]) == (4, None)


@pytest.mark.parametrize(("how", "count"), [("survives", 0), ("survives-often", 1)])
def test_faults_that_were_too_many_to_record_are_listed(pinwatch, builder, openmpi, how, count):
    report = pinwatch.record(endings.job(builder, openmpi, DIES, how, ranks=1)).report()
    report.assert_silent()
    assert len(report.blind_spots("handled so many faults")) == count
