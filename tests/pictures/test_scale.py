"""Runs that are too large to draw shape by shape, or in full."""

import pytest

from harness import generated
from harness.process import Command, run

pytestmark = pytest.mark.full


def colours(picture):
    return {colour for colour, *_ in picture.column(picture.centre("#plot")[0])}


def test_a_thousand_ranks_each_tell_their_story(draw, pinwatch, tmp_path):
    picture = draw(pinwatch.trace(generated.job(tmp_path / "trace", ranks=1024, regions=100)))
    assert picture.text("#filtered") == "1,024 processes"
    picture.filter("1000-1023")
    assert len(picture.texts("#process option")) == 24
    assert picture.text("#process option:checked").startswith("rank 1000,")
    assert "rank 999 gave its adapter" in picture.text("#finding")
    assert len(picture.markers()) == 4
    assert not picture.page.is_visible("#cut")


def test_a_hundred_thousand_regions_are_all_drawn(draw, pinwatch, tmp_path):
    picture = draw(pinwatch.trace(generated.job(tmp_path / "trace", ranks=1, regions=100_000)))
    assert {"first", "stale"} & colours(picture)
    assert not picture.page.is_visible("#cut")
    picture.press("0", *"+" * 12)
    assert "registration" in colours(picture)
    assert "generation 5" in picture.hover(*picture.centre("#plot"))


def test_past_its_room_it_keeps_the_finding_and_says_so(show, pinwatch, tmp_path):
    trace, path = generated.job(tmp_path / "trace", ranks=64, regions=10_000), tmp_path / "a.html"
    analyze = Command([pinwatch.binary, "analyze", trace, "--format", "html", "--output", path])
    # All of its shapes would take 120 MiB.
    limited = analyze.under("prlimit", f"--data={100 << 20}")
    run(limited.with_env({"RAYON_NUM_THREADS": "2"}), timeout=600).expect(1)
    picture = show(path)
    assert len(picture.markers()) == 4
    assert "for want of room" in picture.text("#cut")
    assert "More in 63 other processes" in picture.text("#coverage")

    for other in sorted(trace.iterdir())[1:]:
        other.unlink()
    run(analyze).expect(1, 3)
    assert not show(path).page.is_visible("#cut")
