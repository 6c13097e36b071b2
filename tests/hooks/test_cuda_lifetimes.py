"""Every call that makes or ends pinned memory is recorded, however it was looked up."""

from collections import Counter

import pytest

from harness.paths import CUDA_PROGRAMS
from harness.source import marked

SOURCE = CUDA_PROGRAMS / "lifetimes.c"
MAKING, ENDING = ("allocation", "registration"), ("free", "deregistration")
MARKS = {
    "cuMemHostAlloc": "host-alloc",
    "cuMemAllocHost": "alloc-host",
    "cuMemFreeHost": "free-host",
    "cuMemHostRegister": "register",
    "cuMemHostUnregister": "unregister",
    "cuMemMap": "map",
    "cuMemUnmap": "unmap",
    "cuMemAllocFromPoolAsync": "pool-alloc",
    "cuMemFreeAsync": "free-async",
    "cuMemFree": "pool-free",
    "cuCtxDestroy": "context-destroy",
    "cuDevicePrimaryCtxRelease": "primary-release",
    "cuDevicePrimaryCtxReset": "primary-reset",
}


@pytest.fixture(scope="module", params=["linked", "dlsym", "procaddress", "procaddress-ptds"])
def recording(request, pinwatch, cuda):
    program = cuda.program(SOURCE, runtime="none", flags=["-lcuda"])
    recording = pinwatch.record(program.with_arguments(request.param))
    assert recording.job.stdout.endswith(f"{request.param} ok\n")
    return recording


def printed(recording, keyword):
    """The call and the numbers of each line that starts with the keyword."""
    lines = [line.split() for line in recording.job.stdout.splitlines()]
    return [
        (words[1], *(int(number, 0) for number in words[2:]))
        for words in lines
        if words[0] == keyword
    ]


def driver_events(recording, *kinds):
    events = (event for event in recording.events(*kinds) if event.get("kind") != "device")
    return [event for event in events if event["call"].startswith("cu")]


def test_each_block_is_recorded_when_made(recording):
    events = driver_events(recording, *MAKING)
    recorded = [(event["call"], event.address, event["length"]) for event in events]
    assert recorded == printed(recording, "made")


def test_each_block_is_recorded_when_ended(recording):
    recorded = [(event["call"], event.address) for event in driver_events(recording, *ENDING)]
    assert Counter(recorded) == Counter(printed(recording, "ended"))


def test_each_call_has_its_source_line(recording):
    events = driver_events(recording, *MAKING, *ENDING)
    assert {event["call"] for event in events} == set(MARKS)
    for event in events:
        assert marked(SOURCE, MARKS[event["call"]]) in event.stack_lines


def test_the_copies_through_each_block_are_recorded(recording):
    recorded = {
        (event["call"], event["access"], event.address, event["length"])
        for event in driver_events(recording, "transfer")
    }
    blocks = printed(recording, "made")
    device_sides = {it for it in recorded if it[:2] == ("cuMemcpyDtoHAsync", "read")}
    assert {length for *_, length in device_sides} == {length for *_, length in blocks}
    assert recorded - device_sides == {
        (call, access, address, length)
        for _, address, length in blocks
        for call, access in (("cuMemcpyHtoD", "read"), ("cuMemcpyDtoHAsync", "write"))
    }


def test_a_correct_program_is_silent(recording):
    recording.report().assert_silent()
