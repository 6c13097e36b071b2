"""NCCL's registrations and transfers. On the stand-in driver, the library is a mock."""

import sys

import pytest

from harness import nccl
from harness.nccl import NCCL_PROGRAMS
from harness.paths import CUDA_PROGRAMS
from harness.process import Command, run
from harness.source import marked

SOURCE = NCCL_PROGRAMS / "lifetimes.c"
RACES = {
    "freed": ("freed-in-flight", {"transfer": "send", "release": "free"}),
    "read-early": ("overlapping-buffers", {"transfer": "sum", "use": "read"}),
    "graph-overwritten": ("overlapping-buffers", {"transfer": "replay", "use": "overwrite"}),
}
# The marks of registration, release and use. With one rank NCCL copies, so nothing is lost.
STALE = {
    "remapped": ("register", "unmap", "send"),
    "registered-again": ("register", "unmap", "send"),
    "freed-registered": ("register-block", "free-block", "send"),
    "window": ("window", "unmap", "send"),
    "graph-remapped": ("send", "unmap", "replay"),
}
CORRECT = (
    *("freed-in-order", "read-in-order", "graph-in-order", "group-in-two-streams"),
    *("deregistered", "same-pages", "other-comm", "window-deregistered", "captured-again"),
    "group-side-by-side",
)
# The bytes that are read and written, away from the root and at it.
SIZES = {
    "ncclSend": [(40, 0)] * 2,
    "ncclRecv": [(0, 40)] * 2,
    "ncclBcast": [(0, 40), (40, 0)],
    "ncclBroadcast": [(0, 40), (40, 40)],
    "ncclReduce": [(40, 0), (40, 40)],
    "ncclAllReduce": [(40, 40)] * 2,
    "ncclReduceScatter": [(160, 40)] * 2,
    "ncclAllGather": [(40, 160)] * 2,
    "ncclAlltoAll": [(160, 160)] * 2,
    "ncclGather": [(40, 0), (40, 160)],
    "ncclScatter": [(0, 40), (160, 40)],
}


@pytest.fixture(scope="module")
def program(builder, cuda):
    return nccl.program(builder, cuda, SOURCE)


@pytest.mark.parametrize("case", RACES)
def test_a_race_does_damage_and_is_confirmed(pinwatch, program, case):
    job, (rule, marks) = program.with_arguments(case), RACES[case]
    assert run(job).expect(0).stdout == f"{case} WRONG\n"
    (finding,) = pinwatch.record(job).report().findings
    assert (finding["rule"], finding["level"]) == (rule, "confirmed")
    for role, mark in marks.items():
        assert finding.event(role).line == marked(SOURCE, mark)


@pytest.mark.parametrize("case", STALE)
def test_memory_that_is_replaced_under_a_registration_fails_the_gate(pinwatch, program, case):
    (finding,) = pinwatch.record(program.with_arguments(case)).report().findings
    registration, release, use = STALE[case]
    assert (finding["rule"], finding["level"]) == ("stale-registration", "likely")
    assert finding.event("registration").line == marked(SOURCE, registration)
    assert finding.event("release").line == marked(CUDA_PROGRAMS / "remapping.h", release)
    assert finding.event("use").line == marked(SOURCE, use)


def test_the_setting_that_it_advises_for_a_graph_silences_it(pinwatch, program):
    job = program.with_arguments("graph-remapped")
    (finding,) = pinwatch.record(job).report().findings
    pinwatch.record(job.with_env(finding.settings)).report().assert_silent()


@pytest.mark.parametrize(
    "mode", ["NONE", *(pytest.param(it, marks=pytest.mark.full) for it in ("VERIFY", "GUARD"))]
)
def test_the_twins_are_unchanged_and_silent(pinwatch, program, mode):
    recording = pinwatch.record(
        program.with_arguments(*CORRECT).with_env({f"PINWATCH_{mode}": "1"})
    )
    assert recording.job.stdout == "".join(f"{case} ok\n" for case in CORRECT)
    report = recording.report()
    report.assert_silent()
    assert report.blind_spots("NCCL group") == []


@pytest.mark.parametrize("case", ["group-writes-twice", "group-writes-its-source"])
def test_calls_of_one_group_that_share_bytes_are_listed(pinwatch, program, case):
    report = pinwatch.record(program.with_arguments(case)).report()
    report.assert_silent()
    assert len(report.blind_spots("NCCL group")) == 1


@pytest.mark.parametrize("root", [0, 1])
def test_each_call_is_recorded_once_with_its_sizes(pinwatch, builder, standin, root):
    job = nccl.program(builder, standin, NCCL_PROGRAMS / "calls.c").with_arguments(str(root))
    transfers = pinwatch.record(job).events("transfer")

    def total(call, access):
        return sum(it["length"] for it in transfers if (it["call"], it["access"]) == (call, access))

    calls = {it["call"] for it in transfers}
    sizes = {call: (total(call, "read"), total(call, "write")) for call in calls}
    assert sizes == {call: both[root] for call, both in SIZES.items()}


def test_packages_that_each_bring_a_copy_keep_their_own(pinwatch, builder, standin):
    plugins = [
        builder.library(NCCL_PROGRAMS / "plugin.c", flags=[nccl.mock(builder, standin, name)])
        for name in ("libnccl-first.so", "libnccl-second.so")
    ]
    code = "import ctypes, sys; print([ctypes.CDLL(it).use_nccl() for it in sys.argv[1:]])"
    job = Command(
        [sys.executable, "-c", code, *plugins], {"LD_LIBRARY_PATH": str(standin.directory)}
    )
    assert pinwatch.record(job).job.stdout == "[0, 0]\n"
