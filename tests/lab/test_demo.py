"""scripts/demo, as a new user runs it."""

import pytest

from harness import particles
from harness.paths import SCRIPTS
from harness.process import output_of

pytestmark = [pytest.mark.lab, pytest.mark.full]


def test_the_demo_shows_the_wrong_data_then_the_report_then_the_cure():
    output = output_of(SCRIPTS / "demo", timeout=1800)
    assert "stand-in" in output
    milestones = [particles.WRONG_DATA, "stale-registration", "halo.c:", particles.RIGHT_DATA]
    milestones += [particles.RIGHT_DATA, "guard repaired cudaFreeHost"]
    for milestone in milestones:
        assert milestone in output
        output = output.partition(milestone)[2]
