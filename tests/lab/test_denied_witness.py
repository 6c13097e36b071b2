"""With a cache on and no page witness, pinwatch must not call a run clean."""

import pytest

from harness import routes
from harness.lab import Job
from harness.paths import HARNESS

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def runs(lab, builder, openmpi):
    deny_vmsplice = builder.program(HARNESS / "deny_vmsplice.c")

    def job(case):
        program = routes.program(builder, openmpi, case).under(deny_vmsplice)
        return Job(lab.launch("openib", program))

    return lab.run({case: job(case) for case in ("send:raw-madvise", "send:ftruncate")})


def test_a_release_that_cannot_be_seen_leaves_the_trace_incomplete(runs):
    recording = runs["send:raw-madvise"]
    assert "send:raw-madvise CORRUPT" in recording.job.expect(0).stdout
    report = recording.report()
    assert (report.findings, report["complete"], report.status) == ([], False, 3)
    assert report["incomplete"]
    for process in report["processes"]:
        assert "witness" in " ".join(process["blind_spots"])


def test_a_release_through_libc_is_still_found(runs):
    recording = runs["send:ftruncate"]
    assert "send:ftruncate CORRUPT" in recording.job.expect(0).stdout
    report = recording.report()
    assert (report.verdicts, report.status) == ({("stale-registration", "confirmed")}, 1)
