"""A real stale registration is still told after the ring has gone round."""

import pytest

from harness import long_run
from harness.cuda import RAW_OVERLAY
from harness.lab import Job, mpi_of

pytestmark = [pytest.mark.lab, pytest.mark.full]


def test_the_corruption_is_confirmed(lab, standin):
    program = long_run.program(standin, mpi_of("openib"), "faulty", long_run.CALLS_TO_WRAP)
    command = lab.launch("openib", program).with_env(RAW_OVERLAY | long_run.SMALLEST_RING)
    recording = lab.run({"job": Job(command)})["job"]
    assert "message STALE" in recording.job.expect(0).stdout
    long_run.assert_both_hazards_are_told(recording.report(), level_of_message="confirmed")
