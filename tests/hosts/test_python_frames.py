"""A Python user sees their own lines, and the interpreter is none the worse for it."""

import ast
import shutil
import sys

import pytest

from harness.denials import denied
from harness.paths import PYTHON_PROGRAMS, ROOT, SCRIPTS
from harness.process import Command, output_of
from harness.source import marked

CONDA_VERSIONS = ("3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t")
MAX_FRAMES = 48
SITUATIONS = 17
EXCHANGE = PYTHON_PROGRAMS / "exchange.py"


def conda_python(version):
    output_of(SCRIPTS / "install-python", version, timeout=900)
    return ROOT / "target/python" / version / "bin/python"


@pytest.fixture(
    scope="module",
    params=["debian", *(pytest.param(name, marks=pytest.mark.full) for name in CONDA_VERSIONS)],
)
def python(request):
    return sys.executable if request.param == "debian" else conda_python(request.param)


def script(python, standin, name):
    return Command([python, PYTHON_PROGRAMS / name], {"LD_LIBRARY_PATH": str(standin.directory)})


def python_blind_spots(recording):
    (process,) = recording.report()["processes"]
    return [spot for spot in process["blind_spots"] if "Python" in spot]


def test_stacks_equal_the_interpreters_own_tracebacks(pinwatch, standin, python):
    recording = pinwatch.record(script(python, standin, "situations.py"))
    recorded = {
        event["length"]: [
            [frame["file"], frame["function"], frame["line"]]
            for frame in event["stack"]
            if not frame["module"]
        ]
        for event in recording.events("allocation")
        if event["api"] == "cudaMallocHost"
    }
    printed = [ast.literal_eval(line) for line in recording.job.stdout.splitlines()]
    assert len(printed) == SITUATIONS, recording.job
    for block in printed:
        assert recorded[block["length"]] == block["frames"][:MAX_FRAMES], block["situation"]
    assert python_blind_spots(recording) == []


def test_threads_that_outlive_the_interpreter_are_unharmed(pinwatch, standin, python):
    recording = pinwatch.record(script(python, standin, "busy_at_exit.py"))
    assert recording.job.stdout == "done\n"
    frees = [event for event in recording.events("free") if event["api"] == "cudaFreeHost"]
    assert frees[0]["site"]["function"] == "churn"


@pytest.fixture(scope="module")
def exchange(pinwatch, standin, openmpi, tmp_path_factory):
    packages = tmp_path_factory.mktemp("venv") / "site-packages"
    packages.mkdir()
    shutil.copy(PYTHON_PROGRAMS / "staging.py", packages)
    program = script(sys.executable, standin, EXCHANGE.name).with_arguments(packages)
    return pinwatch.record(openmpi.launch(program.with_env({"MPI4PY_MPIABI": "openmpi"})))


def test_a_finding_is_told_in_the_users_script_and_not_in_a_package(exchange):
    (finding,) = exchange.report("--as", "openmpi-4.0.1").findings
    steps = [finding.event(role) for role in ("allocation", "release", "reallocation", "use")]
    marks = ("allocate", "free", "allocate-again", "send")
    assert [step.line for step in steps] == [marked(EXCHANGE, mark) for mark in marks]
    assert marked(PYTHON_PROGRAMS / "staging.py", "driver") in steps[0].stack_lines
    assert "staging.free(buffer)  # mark: free" in exchange.analyze().stdout


def test_repeats_are_folded_line_by_line(exchange):
    transfers = exchange.events("transfer", options=("--rank", "0"))
    lines = [event.line for event in transfers if event["call"] == "MPI_Bcast"]
    assert lines == [marked(EXCHANGE, "broadcast"), marked(EXCHANGE, "broadcast-again")] * 2


def false_interpreter(standin, version):
    source = PYTHON_PROGRAMS / "false_interpreter.c"
    return standin.program(source, flags=["-rdynamic", f'-DVERSION="{version}"'])


@pytest.mark.parametrize("version", ["3.9.0", "3.10.0", "3.11.0", "3.14.0"])
def test_garbage_in_the_interpreter_harms_neither_job_nor_trace(pinwatch, standin, version):
    recording = pinwatch.record(false_interpreter(standin, version))
    assert recording.job.stdout == "asked\n"
    recording.report().assert_silent()


def test_an_unknown_version_is_left_alone_and_listed(pinwatch, standin):
    recording = pinwatch.record(false_interpreter(standin, "3.99.0"))
    assert recording.job.stdout == "not asked\n"
    (spot,) = python_blind_spots(recording)
    assert "3.99.0" in spot


def test_a_system_that_denies_safe_reads_is_listed(pinwatch, builder, standin):
    program = denied(builder, false_interpreter(standin, "3.11.0"), "process_vm_readv")
    recording = pinwatch.record(program)
    assert recording.job.stdout == "not asked\n"
    (spot,) = python_blind_spots(recording)
    assert "process_vm_readv" in spot


@pytest.mark.full
def test_a_real_interpreter_that_is_too_old_runs_on(pinwatch, standin):
    recording = pinwatch.record(script(conda_python("3.8"), standin, "situations.py"))
    assert len(recording.job.stdout.splitlines()) == SITUATIONS
    (spot,) = python_blind_spots(recording)
    assert "version 3.8." in spot


@pytest.mark.full
@pytest.mark.parametrize("loaded", ["at start", "later"])
def test_a_shared_libpython_is_read_only_if_it_cannot_be_unloaded(
    pinwatch, builder, standin, loaded
):
    prefix = conda_python("3.12").parents[1]
    library = prefix / "lib/libpython3.12.so"
    linked = ["-Wl,--no-as-needed", library, f"-Wl,-rpath,{library.parent}"]
    embedder = builder.program(
        PYTHON_PROGRAMS / "embedder.c", flags=linked if loaded == "at start" else []
    )
    settings = {"PYTHONHOME": str(prefix), "LIBPYTHON": str(library)}
    recording = pinwatch.record(script(embedder, standin, "situations.py").with_env(settings))
    first = next(e for e in recording.events("allocation") if e["api"] == "cudaMallocHost")
    has_lines = first["site"]["function"] == "Pinner.__call__"
    expected = (True, 0) if loaded == "at start" else (False, 1)
    assert (has_lines, len(python_blind_spots(recording))) == expected
