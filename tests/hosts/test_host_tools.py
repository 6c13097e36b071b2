"""Other allocators, preloads and profiling tools work on as they did, before or after ours."""

from pathlib import Path

import pytest

from harness import extras
from harness.hosts import HOSTS, assert_finds_only_the_hazard
from harness.paths import MPI_PROGRAMS
from harness.process import Command, output_of, run
from harness.source import marked

HEAP = HOSTS / "heap.c"
TOOL = HOSTS / "tool.c"
ROUNDS = 10
TRANSFERS = 5 * ROUNDS + 2
ALLOCATORS = ("libjemalloc.so.2", "libtcmalloc_minimal.so.4")


def system_library(name):
    return Path(output_of("gcc", f"-print-file-name={name}").strip()).resolve(strict=True)


def record_behind(pinwatch, other, mpi, program, directory):
    """`record` would put our library first."""
    preload = f"{other}:{pinwatch.library()}"
    job = Command(["env", f"LD_PRELOAD={preload}", f"PINWATCH_DIR={directory}", program])
    return pinwatch.trace(directory), run(mpi.launch(job, ranks=1), cwd=directory).expect(0)


def assert_sees_the_heap(trace):
    def lines(kind, call):
        return [event.stack_lines[0] for event in trace.events(kind) if event["call"] == call]

    assert marked(HEAP, "malloc") in lines("allocation", "malloc")
    assert marked(HEAP, "munmap") in lines("release", "munmap")


def assert_counts_each_transfer_once(trace):
    sends = [event for event in trace.events("transfer") if event["access"] == "read"]
    assert sum(event["started"] for event in sends) == TRANSFERS


def blind_spots(report):
    return " ".join(report["processes"][0]["blind_spots"])


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("way", ["preloaded", "linked"])
def test_another_allocator(pinwatch, builder, mpi, allocator, way):
    library = system_library(allocator)
    program = builder.program(HEAP, mpi=mpi, flags=[library] if way == "linked" else [])
    settings = {"LD_PRELOAD": str(library)} if way == "preloaded" else {}
    recording = pinwatch.record(mpi.launch(Command([program], settings), ranks=1))
    assert_finds_only_the_hazard(recording)
    assert_sees_the_heap(recording)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_allocator_in_front_of_ours_is_a_blind_spot(
    pinwatch, builder, mpich, allocator, tmp_path
):
    program = builder.program(HEAP, mpi=mpich)
    trace, _ = record_behind(pinwatch, system_library(allocator), mpich, program, tmp_path)
    assert allocator in blind_spots(assert_finds_only_the_hazard(trace))


def test_an_mpi_with_its_own_allocator_and_munmap_still_gets_every_call(pinwatch, builder):
    mock = builder.library(HOSTS / "mock/library.c", flags=["-fno-builtin"])
    program = Command([builder.program(HEAP, mock, flags=[f"-I{HOSTS}/mock"])])
    untraced = run(program).expect(0).stdout
    assert f"memalign {ROUNDS}, free {4 * ROUNDS}, munmap {ROUNDS}\n" in untraced
    recording = pinwatch.record(program)
    assert recording.job.stdout == untraced
    assert_finds_only_the_hazard(recording)
    assert_sees_the_heap(recording)


@pytest.mark.parametrize("place", ["before", "after", "shared", "static"])
def test_a_profiling_tool_sees_each_call_and_so_do_we(pinwatch, builder, mpi, place, tmp_path):
    tool = builder.library(TOOL, mpi=mpi)
    linked = {"shared": [tool], "static": [TOOL]}.get(place, [])
    program = builder.program(HEAP, *linked, mpi=mpi)
    if place == "before":
        trace, job = record_behind(pinwatch, tool, mpi, program, tmp_path)
    else:
        rank = Command([program]).under(pinwatch.binary, "record", "-o", tmp_path, "--")
        rank = rank.under("env", f"LD_PRELOAD={tool}") if place == "after" else rank
        trace, job = pinwatch.trace(tmp_path), run(mpi.launch(rank, ranks=1)).expect(0)
    assert f"tool: {TRANSFERS} transfers" in job.stdout
    assert_finds_only_the_hazard(trace)
    assert_counts_each_transfer_once(trace)


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_preload_that_wraps_libc_counts_as_it_did(pinwatch, builder, openmpi, place, tmp_path):
    tool = builder.library(TOOL, mpi=openmpi, flags=["-DWRAP_LIBC"])
    program = builder.program(HEAP, mpi=openmpi)
    if place == "before":
        trace, job = record_behind(pinwatch, tool, openmpi, program, tmp_path)
    else:
        rank = Command(["env", f"LD_PRELOAD={tool}", pinwatch.binary, "record", "-o", tmp_path])
        trace = pinwatch.trace(tmp_path)
        job = run(openmpi.launch(rank.with_arguments("--", program), ranks=1)).expect(0)
    assert f"{TRANSFERS} transfers, {4 * ROUNDS} frees, {ROUNDS} unmappings" in job.stdout
    assert_finds_only_the_hazard(trace)


@pytest.mark.parametrize(
    "flags",
    ["-fsanitize=address", "-fsanitize=address -static-libasan", "-fsanitize=thread"],
)
def test_a_sanitized_build(pinwatch, builder, openmpi, flags):
    program = builder.program(HEAP, mpi=openmpi, flags=flags.split())
    # The MPI library leaks and races by the sanitizers' standards.
    settings = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "report_bugs=0"}
    job = openmpi.launch(Command([program], settings), ranks=1)
    run(job).expect(0)
    recording = pinwatch.record(job)
    assert_finds_only_the_hazard(recording)
    assert_counts_each_transfer_once(recording)


def test_address_sanitizer_accepts_a_bare_preload(pinwatch, builder, tmp_path):
    program = builder.program(HOSTS / "loader.c", flags=["-fsanitize=address"])
    settings = {"LD_PRELOAD": str(pinwatch.library()), "ASAN_OPTIONS": "detect_leaks=0"}
    run(Command([program], settings), cwd=tmp_path).expect(0)


@pytest.mark.full
def test_under_valgrind_the_job_ends_and_a_heap_bug_is_not_passed(pinwatch, builder, mpich):
    extras.install("valgrind")
    program = builder.program(MPI_PROGRAMS / "hazards/shared_handle.c", mpi=mpich)
    recording = pinwatch.record(Command(["valgrind", "-q", program, "send", "bug"]))
    assert "libpinwatch" not in recording.job.stderr
    assert "\n--" not in recording.job.stderr
    assert "valgrind" in recording.report()["incomplete"][0]
