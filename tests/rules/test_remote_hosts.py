"""A remote write to lost pages, where each host has its own recording. The adapter is a mock."""

import time

import pytest

from harness.hazards import VERBS_PROGRAMS
from harness.process import Command, run
from harness.source import marked

SOURCE = VERBS_PROGRAMS / "far_peer.c"
ON_HOST = ("unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"')
CLOCK_SKEW_SECONDS = 1


@pytest.fixture
def record(pinwatch, builder, tmp_path):
    program = builder.program(SOURCE, flags=[builder.library(VERBS_PROGRAMS / "mock_verbs.c")])

    def on(host, role):
        job = pinwatch.wrap(Command([program, role]), "record", "-o", tmp_path / host)
        run(job.under(*ON_HOST, host), cwd=tmp_path).expect(0)

    return on


@pytest.fixture
def report(pinwatch, tmp_path):
    return lambda: pinwatch.trace(tmp_path).report("--all-runs")


def test_a_write_from_the_same_host_is_confirmed(record, report):
    record("near", "target")
    record("near", "writer")
    assert report().verdicts == {("stale-registration", "confirmed")}


def test_a_later_write_from_another_host_is_likely(record, report):
    record("near", "target")
    time.sleep(CLOCK_SKEW_SECONDS)
    record("far", "writer")
    (finding,) = report().findings
    assert (finding["rule"], finding["level"]) == ("stale-registration", "likely")
    assert finding.event("release").line == marked(SOURCE, "release")
    assert " on far " in finding["evidence"]
    assert "clocks" in finding["missing_link"]


def test_an_earlier_one_leaves_only_a_blind_spot(record, report):
    record("far", "writer")
    record("near", "target")
    both = report()
    both.assert_silent()
    assert len(both["processes"]) == 2
    assert len(both.blind_spots("from another host only a second or more")) == 1
