"""With a cache on, no kernel monitor and no page witness, pinwatch must not call a run clean."""

import pytest

from harness import routes
from harness.denials import NO_MONITOR, denied
from harness.lab import Job
from harness.process import Command

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def runs(lab, builder, openmpi):
    def job(case):
        program = denied(builder, routes.program(builder, openmpi, case), "vmsplice", "userfaultfd")
        return Job(lab.launch("openib", program))

    spend_pipes = Command(["sh", "-c", "echo 1 >/proc/sys/fs/pipe-user-pages-soft"])
    sampled = lab.launch("openib", routes.program(builder, openmpi, "send:raw-madvise"))
    return lab.run(
        {
            "denied": job("send:raw-madvise"),
            "send:ftruncate": job("send:ftruncate"),
            "spend": Job(spend_pipes, traced=False),
            "no pipes": Job(sampled.with_env(NO_MONITOR), unprivileged=True),
        }
    )


def test_a_release_that_cannot_be_seen_leaves_the_trace_incomplete(runs):
    recording = runs["denied"]
    assert "send:raw-madvise CORRUPT" in recording.job.expect(0).stdout
    report = recording.report()
    assert (report.findings, report["complete"], report.status) == ([], False, 3)
    assert report["incomplete"]
    for process in report["processes"]:
        assert "witness" in " ".join(process["blind_spots"])


def test_so_does_a_spent_allowance_of_pipes(runs):
    runs["spend"].job.expect(0)
    assert "send:raw-madvise CORRUPT" in runs["no pipes"].job.expect(0).stdout
    report = runs["no pipes"].report()
    assert (report.findings, report.status) == ([], 3)
    assert "without a page witness" in report["incomplete"][0]


def test_a_release_through_libc_is_still_found(runs):
    recording = runs["send:ftruncate"]
    assert "send:ftruncate CORRUPT" in recording.job.expect(0).stdout
    report = recording.report()
    assert (report.verdicts, report.status) == ({("stale-registration", "confirmed")}, 1)
