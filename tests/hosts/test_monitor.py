"""The kernel monitor hears every release, takes nothing else for one, and breaks nothing."""

import pytest

from harness.denials import NO_MONITOR, denied
from harness.paths import MPI_PROGRAMS
from harness.process import run
from harness.source import marked

SOURCE = MPI_PROGRAMS / "monitored.c"
AS = ("--as", "ucx")
LIKELY = {("stale-registration", "likely")}
RELEASES = ["middle", "arena", "one_of_many", "static_array", "small_message", "other_thread"]
RELEASES += ["moved_away", "shared_removed", "released_twice", "reader_stopped"]
REMAPS = ["grown_after_partial_send", "grown_after_mprotect", "grown_after_overlay"]
NO_RELEASES = ["forked", "forked_without_handlers", "file_made_writable", "read_into"]
NO_RELEASES += ["heap_churn", "file_stays_clean", "shared_discarded", "lazily_freed"]


@pytest.fixture(scope="module")
def program(standin, mpich):
    built = standin.program(SOURCE, mpi=mpich, runtime="none", flags=["-lcuda"])
    # The hook of UCX 1.13 drops the fixed target of mremap.
    return built.with_env({"UCX_MEM_EVENTS": "n"})


@pytest.fixture(scope="module")
def record(pinwatch, program):
    def record_case(case, env=None, wrap=lambda command: command):
        recording = pinwatch.record(wrap(program.with_arguments(case).with_env(env or {})))
        assert (recording.job.stdout, recording.job.stderr) == (f"{case} ok\n", "")
        return recording

    return record_case


def found(recording):
    """The one finding, and how the buffers were watched."""
    report = recording.report(*AS)
    assert (report.verdicts, report["incomplete"]) == (LIKELY, [])
    (finding,) = report.findings
    return finding, report["processes"][0]["watch"]


@pytest.mark.parametrize("case", RELEASES)
def test_a_system_call_instruction_is_heard_and_placed(record, case):
    finding, watch = found(record(case))
    release = finding.event("release")
    assert release["call"] == "syscall instruction"
    assert case == "moved_away" or marked(SOURCE, "instruction") in release.stack_lines
    assert release["between"][0]["call"] == "MPI_Sendrecv"
    assert (watch["sampled"], watch["unwatched"], watch["monitor_off"]) == (0, 0, None)


@pytest.mark.parametrize("env", [{}, NO_MONITOR], ids=["monitor", "no-monitor"])
def test_a_release_through_syscall_has_its_line(record, env):
    finding, _ = found(record("syscall_function", env))
    assert finding.event("release").line == marked(SOURCE, "function")


@pytest.mark.parametrize("case", ["raw_hole", "private_file"])
def test_a_file_is_left_to_a_witness_and_the_report_says_so(record, case):
    recording = record(case)
    assert found(recording)[1]["sampled"] > 0
    assert "only sampled" in " ".join(recording.analyze(*AS).stdout.split())


@pytest.mark.parametrize("case", NO_RELEASES + REMAPS)
def test_what_is_no_release_is_silent(record, case):
    record(case).report(*AS).assert_silent()


@pytest.mark.parametrize("case", NO_RELEASES)
def test_a_witness_takes_it_for_no_release_either(record, case):
    assert record(case, NO_MONITOR).report(*AS).findings == []


@pytest.mark.parametrize("case", REMAPS)
def test_the_remapping_works_without_pinwatch(program, case):
    assert run(program.with_arguments(case)).stdout == f"{case} ok\n"


@pytest.mark.parametrize(
    ("case", "env", "reason"),
    [
        ("own_userfaultfd", {}, "userfaultfd of its own"),
        ("own_userfaultfd_first", {}, "userfaultfd of its own"),
        ("gpu_starts", {"STANDIN_PAGEABLE_ACCESS": "1"}, "pageable memory"),
        ("gpu_first", {"STANDIN_PAGEABLE_ACCESS": "1"}, "pageable memory"),
        ("whole", NO_MONITOR, "PINWATCH_MONITOR"),
    ],
)
def test_it_gives_way_and_witnesses_take_over(record, case, env, reason):
    _, watch = found(record(case, env))
    assert reason in watch["monitor_off"]
    assert watch["sampled"] > 0


@pytest.mark.parametrize("case", ["gpu_starts", "gpu_first"])
def test_it_stays_on_beside_a_gpu_that_cannot_reach_pageable_memory(record, case):
    assert found(record(case))[1]["monitor_off"] is None


def test_it_hears_and_gives_way_after_its_descriptor_was_closed(record):
    assert record("descriptors_closed").report(*AS).verdicts == LIKELY


def test_where_it_is_denied_witnesses_serve(record, builder):
    _, watch = found(record("whole", wrap=lambda it: denied(builder, it, "userfaultfd")))
    assert "not permitted" in watch["monitor_off"]


def test_it_needs_no_witness(record, builder):
    _, watch = found(record("middle", wrap=lambda it: denied(builder, it, "vmsplice")))
    assert watch["unwatched"] == 0


def test_lost_reports_are_a_gap(record):
    report = record("flooded").report(*AS)
    assert (report.findings, report.status) == ([], 3)
    assert "fell behind" in report["incomplete"][0]


@pytest.mark.parametrize("env", [{}, NO_MONITOR], ids=["monitor", "no-monitor"])
def test_with_few_descriptors_a_release_is_found_or_a_gap(record, env):
    env = {**env, "UCX_TLS": "self"}
    recording = record("whole", env, lambda it: it.under("prlimit", "--nofile=15"))
    assert recording.report(*AS).status in (1, 3)
