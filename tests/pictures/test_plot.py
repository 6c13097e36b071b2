"""What the plot of `--format html` draws, judged by its pixels and its tooltips."""

import pytest

from harness.paths import CUDA_PROGRAMS
from harness.plot import GENERATIONS, assert_a_registration_reaches_across_generations, bars


@pytest.fixture(scope="module")
def looping(pinwatch, standin):
    return pinwatch.record(standin.program(CUDA_PROGRAMS / "pictured.c").with_arguments("500"))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_opens_on_a_registration_that_reaches_across_generations(draw, registered, scheme):
    picture = draw(registered, color_scheme=scheme)
    assert picture.text("#headline").startswith("confirmed[stale-cuda-registration]")
    assert_a_registration_reaches_across_generations(picture)
    calls = ["mmap", "cuMemHostRegister", "munmap", "mmap", "cuMemcpyHtoD"]
    assert picture.texts(".marker .api") == calls
    _, _, release, reallocation, use = picture.markers()
    old, new = bars(picture).values()
    assert (release, reallocation) == pytest.approx((old[1], new[0]), abs=4)
    assert new[0] < use < new[1]
    paper = picture.page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")


def test_with_no_cache_it_draws_the_registration_that_one_would_make(draw, resized):
    picture = draw(resized)
    assert tuple(bars(picture)) == GENERATIONS
    assert_a_registration_reaches_across_generations(picture)
    y = picture.centre("#plot")[1]
    tooltips = [picture.hover(left + 3, y) for left, _ in bars(picture).values()]
    for number, (tooltip, size) in enumerate(zip(tooltips, (4, 3, 3.5), strict=True), 1):
        assert f"pinned memory, generation {number}{size} MiB at 0x" in tooltip
        assert "cudaHostAlloc in resize_halo at halo.c" in tooltip
        assert "registration" not in tooltip


def test_the_pointer_and_the_keys_describe_shapes(draw, registered):
    picture = draw(registered)
    address = registered.report().findings[0].event("use")["address"]
    tooltip = picture.hover(picture.markers()[-1], picture.centre("#plot")[1])
    for title in ("GPU read", "GPU registration whose pages are gone", "memory, generation 2"):
        assert f"{title}1 MiB at {address}" in tooltip
    picture.press(".", ".")
    assert picture.text("#tooltip b") == "GPU registration"
    picture.press(",")
    assert picture.text("#tooltip b") == "mapped memory, generation 1"


def test_it_pans_and_zooms_and_comes_back(draw, registered):
    picture = draw(registered)
    mouse, (x, y), before = picture.page.mouse, picture.centre("#plot"), bars(picture)
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 40, y)
    mouse.up()
    picture.settle()
    assert bars(picture)["first"] == pytest.approx([it + 40 for it in before["first"]], abs=2)

    picture.press("f")
    assert bars(picture) == before
    mouse.move(before["first"][1], y)
    mouse.wheel(0, -150)
    picture.settle()
    after = bars(picture)
    assert after["first"][1] == pytest.approx(before["first"][1], abs=2)
    assert after["even"][0] > before["even"][0] + 20

    picture.press("f", "ArrowLeft")
    assert bars(picture)["even"][0] > before["even"][0] + 50
    picture.press("0")
    assert (picture.text("#headline"), picture.markers()) == ("All memory of rank 0", [])


def test_pinned_bytes_share_the_time_axis(draw, looping):
    picture = draw(looping)
    allocation, registration, release, *_ = picture.markers()
    y = picture.centre("#pinned")[1]
    assert picture.hover((allocation + registration) / 2, y).startswith("0 bytes pinned")
    assert picture.hover((registration + release) / 2, y).startswith("1 MiB pinned")


def test_a_long_loop_between_two_steps_squeezes_none_of_them(draw, looping):
    picture = draw(looping)
    assert_a_registration_reaches_across_generations(picture)
    assert all(right - left > 100 for left, right in bars(picture).values())

    picture.page.select_option("#spacing", "clock")
    picture.settle()
    left, right = bars(picture)["even"]
    assert right - left > 100
    assert len(picture.markers()) == 5
