"""Threads, children and libraries that come and go neither break the job nor hide its hazard."""

from collections import Counter

import pytest

from harness.hosts import HOSTS, assert_finds_only_the_hazard
from harness.mpi import mpi_named
from harness.paths import STANDIN
from harness.process import Command, run
from harness.source import marked

THREADS_PER_WAVE = 4


@pytest.mark.parametrize(
    ("ranks", "waves", "rounds"), [(2, 1, 50), (1, 1000, 1)], ids=["multiple", "short-lived"]
)
def test_threads(pinwatch, builder, mpi, ranks, waves, rounds):
    program = builder.program(HOSTS / "threads.c", mpi=mpi, flags=["-pthread"])
    job = mpi.launch(Command([program, str(waves), str(rounds)]), ranks=ranks)
    recording = pinwatch.record(job)
    assert_finds_only_the_hazard(recording, ranks)
    counts: Counter[tuple] = Counter()
    for event in recording.events("transfer"):
        if event["call"] != "MPI_Sendrecv":
            counts.update({(event["call"], end): event[end] for end in ("started", "finished")})
    assert list(counts.values()) == [ranks * waves * THREADS_PER_WAVE * rounds] * 4


@pytest.mark.parametrize("case", ["fork", "exec"])
def test_other_processes_leave_no_trace_of_their_own(pinwatch, builder, mpi, case):
    program = builder.program(HOSTS / "processes.c", mpi=mpi, flags=["-pthread"])
    recording = pinwatch.record(mpi.launch(Command([program, case]), ranks=1))
    assert (recording.job.stdout, recording.job.stderr) == ("survived\n", "")
    assert_finds_only_the_hazard(recording)
    assert len(recording.files()) == 1


@pytest.fixture(scope="module")
def loader(builder):
    return Command([builder.program(HOSTS / "loader.c")])


def test_a_library_that_takes_the_place_of_another_has_its_own_lines(
    pinwatch, builder, mpi, loader
):
    source = HOSTS / "plugin.c"
    lasting, original, rebuilt = (
        builder.library(source, mpi=mpi, flags=[f"-D{name}"])
        for name in ("LASTING", "ORIGINAL", "REBUILT")
    )
    steps = [lasting, "hold", lasting, "start"]
    steps += [original, "transfer", rebuilt, "transfer"] * 2 + [lasting, "finish"]
    recording = pinwatch.record(mpi.launch(loader.with_arguments(*steps), ranks=1))
    assert_finds_only_the_hazard(recording)
    sent: Counter[tuple] = Counter()
    for event in recording.events("transfer"):
        if event["access"] == "read" and event.stack_lines[0].file == source.name:
            sent[event.stack_lines[0]] += event["started"]
    assert sent == {marked(source, "original"): 2, marked(source, "rebuilt"): 2}


def test_mpi_can_be_unloaded_and_another_one_loaded(pinwatch, builder, mpich, loader):
    mock = builder.library(HOSTS / "mock/library.c", flags=["-fno-builtin"])
    first = builder.library(HOSTS / "plugin.c", mock, flags=[f"-I{HOSTS}/mock"])
    second = builder.library(HOSTS / "plugin.c", mpi=mpich)
    job = loader.with_arguments(first, "start", second, "start_and_finish")
    report = assert_finds_only_the_hazard(pinwatch.record(job))
    assert report["processes"][0]["mpi"] == mpich.title


# Open MPI makes its symbols global when it starts, so no dummy can be loaded after that.
@pytest.mark.parametrize(
    ("library", "is_first"), [("openmpi", True), ("mpich", True), ("mpich", False)]
)
def test_a_library_with_a_dummy_mpi_keeps_it(pinwatch, builder, loader, library, is_first):
    mpi = mpi_named(library)
    serial = builder.library(HOSTS / "serial.c")
    parallel = builder.library(HOSTS / "plugin.c", mpi=mpi)
    steps = [(serial, "hold", serial, "solve"), (parallel, "hold", parallel, "start")]
    first, second = steps if is_first else reversed(steps)
    job = loader.with_arguments(*first, *second, serial, "solve", parallel, "finish")
    recording = pinwatch.record(mpi.launch(job, ranks=1))
    assert recording.job.stdout == "solved with 2 calls\nsolved with 4 calls\nsurvived\n"
    assert_finds_only_the_hazard(recording)


def test_the_driver_can_be_unloaded_and_come_back_elsewhere(pinwatch, builder, standin, loader):
    source = HOSTS / "cuda_plugin.c"
    plugin = builder.library(
        source, flags=[f"-I{STANDIN}/include", standin.directory / "libcuda.so"]
    )
    squatter = builder.library(HOSTS / "squatter.c")
    job = loader.with_arguments(squatter, "hold", plugin, "pin", squatter, "squat", plugin, "pin")
    recording = pinwatch.record(job.with_env({"LD_LIBRARY_PATH": str(standin.directory)}))
    first, second = map(str.split, recording.job.stdout.splitlines())
    assert (first[0], second[0]) == ("pinned", "pinned")
    assert first[1] != second[1]
    pinned = [e for e in recording.events("allocation") if e["call"] == "cuMemHostAlloc"]
    assert [event.stack_lines[0] for event in pinned] == [marked(source, "allocate")] * 2


def test_shells_and_tools_that_inherit_the_preload_leave_nothing(pinwatch, tmp_path):
    script = "ls / | sort >/dev/null; python3 -c 'import ctypes'; mpirun.mpich -n 2 true"
    settings = {"LD_PRELOAD": str(pinwatch.library())}
    result = run(Command(["bash", "-e", "-c", script], settings), cwd=tmp_path).expect(0)
    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("", "", [])
