"""The picture of a stale registration that a real cache made."""

import pytest

from harness import particles
from harness.browser import Picture, chromium
from harness.cuda import RAW_OVERLAY
from harness.lab import Job
from harness.plot import assert_a_registration_reaches_across_generations, bars

pytestmark = [pytest.mark.lab, pytest.mark.full]


def test_a_network_registration_is_drawn_across_generations(lab, standin, openmpi, tmp_path):
    job = lab.launch("openib", particles.program(standin, openmpi)).with_env(RAW_OVERLAY)
    path = tmp_path / "report.html"
    lab.run({"job": Job(job)})["job"].analyze("--format", "html", "--output", path).expect(1)
    with chromium() as browser:
        picture = Picture(browser, path)
        assert_a_registration_reaches_across_generations(picture)
        tooltip = picture.hover(bars(picture)["even"][0] + 9, picture.centre("#plot")[1])
        assert "network registration whose pages are gone" in tooltip
