"""SIGKILL may come at any moment, and costs no event of a call that had returned."""

import itertools
import random
import signal

import pytest

from harness import filesystems
from harness.paths import CUDA_PROGRAMS

SOURCE = CUDA_PROGRAMS / "churn.c"
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
PAGE = 4096
LIFETIME_EVENTS = ("allocation", "registration", "free", "deregistration")


def calls_of_churn():
    for number in itertools.count(1):
        lengths = (number, (number % 16 + 1) * PAGE)
        yield from zip(LIFETIME_EVENTS, lengths * 2, strict=True)


def moments(count):
    """Microseconds, spread evenly over the magnitudes from before the first call to long after."""
    generator = random.Random(1)
    return [round(10 ** generator.uniform(2, 4.5)) for _ in range(count)]


def check_trace(recording):
    """Returns how many calls had returned."""
    recording.job.expect(*KILLED)
    returned = int.from_bytes((recording.cwd / "returned").read_bytes(), "little")
    if returned == 0:
        assert "panicked" not in recording.analyze().expect(3, 4).stderr
        return 0
    events = [(event["event"], event["length"]) for event in recording.events(*LIFETIME_EVENTS)]
    assert len(events) in (returned, returned + 1)
    assert events == list(itertools.islice(calls_of_churn(), len(events)))
    report = recording.report()
    assert (report.findings, report["complete"], report.status) == ([], True, 4)
    assert report["job_failure"]
    return returned


@pytest.mark.parametrize(
    ("file_system", "count"),
    [
        pytest.param(None, 200, id="mapped"),
        pytest.param(filesystems.RAMFS, 40, id="written"),
        pytest.param(filesystems.FUSE, 200, id="fuse", marks=pytest.mark.full),
    ],
)
def test_every_returned_call_is_in_the_trace(pinwatch, standin, file_system, count):
    def record(microseconds):
        job = standin.program(SOURCE).with_arguments(str(microseconds))
        if file_system:
            return file_system.record(pinwatch, job)
        return pinwatch.record(job, status=None)

    returned = [check_trace(record(moment)) for moment in moments(count)]
    assert sum(calls > 0 for calls in returned) >= count // 10
