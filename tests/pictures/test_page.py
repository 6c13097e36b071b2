"""What `--format html` says beside its plot."""

import shutil

import pytest

from harness.paths import PARTICLES
from harness.source import first_containing

CONFIG = """
[budget]
peak-pinned = "1 MiB"

[[suppress]]
function = "resize_halo"
reason = "fixed next week"
"""


def test_choosing_a_finding_shows_its_steps_source_stacks_and_cures(draw, resized):
    picture = draw(resized)
    for number, finding in enumerate(resized.report().findings):
        picture.page.click(f"#findings button >> nth={number}")
        picture.settle()
        assert finding["message"] in picture.text("#headline")
        assert picture.texts(".marker .api") == [step["api"] for step in finding["events"]]
        for text, step in zip(picture.texts(".step"), finding["events"], strict=True):
            assert step["label"] in text
            assert f"{step['site']['line']} | {step['source'].strip()}" in text
        assert set(finding["fixes"]) < set(picture.texts("#finding dd"))

    caller = "{}:{}".format(*first_containing(PARTICLES / "particles.c", "resize_halo(&halo"))
    frame = picture.page.locator(".step >> nth=2").get_by_text(caller)
    assert not frame.is_visible()
    picture.page.click(".marker >> nth=2")
    assert frame.is_visible()


def test_each_rank_has_its_own_story_and_can_be_filtered(draw, resized):
    picture = draw(resized)
    picture.filter(" 1 ")
    assert (picture.text("#filtered"), len(picture.markers())) == ("1 of 2 processes", 5)
    assert [name[:7] for name in picture.texts("#process option")] == ["rank 1,"]
    theirs = {it["address"] for it in resized.events("allocation", options=("--rank", "1"))}
    assert picture.text(".step p").split()[-1] in theirs

    picture.filter("1-")
    assert picture.text("#filtered") == "Give ranks such as 0-3, 9"
    picture.filter("2 - 9, 11")
    assert picture.text("#nothing") == "No process has such a rank."
    assert picture.text("#findings") == "No findings in these ranks."
    picture.filter("All")
    picture.press("]")
    assert picture.text("#process option:checked").startswith("rank 1,")


def test_what_the_gate_sets_aside_comes_last_and_says_why(draw, viewer, resized, tmp_path):
    config, baseline = tmp_path / "pinwatch.toml", tmp_path / "baseline.json"
    resized.analyze("--write-baseline", baseline).expect(0)
    config.write_text(CONFIG)
    options = ("--config", config, "--baseline", baseline)
    picture = draw(resized, *options)
    levels = ["confirmed[pinned-growth]"] + ["suppressed, latent[stale-registration]"] * 2
    assert picture.texts("#findings .level") == levels
    assert "over the budget of 1 MiB" in picture.text("#headline")
    assert "fails the gate" in picture.text("#findings button")
    picture.press("n")
    assert len(picture.markers()) == 5
    assert "fixed next week" in picture.texts("#finding dd")
    assert resized.report().findings[0]["fingerprint"] in picture.texts("#finding dd")

    run = viewer.read(resized.analyze("--format", "perfetto", *options).stdout)["pinwatch"]
    assert [it["name"].partition(":")[0] for it in run if it["track"] == "findings"] == levels
    known = draw(resized, "--baseline", baseline).texts("#findings .level")
    assert known == ["known, latent[stale-registration]"] * 2


def test_an_incomplete_trace_says_why(draw, pinwatch, resized, tmp_path):
    (tmp_path / "half").mkdir()
    shutil.copy(resized.files()[0], tmp_path / "half")
    half = pinwatch.trace(tmp_path / "half")
    picture, report = draw(half), half.report()
    assert picture.text("#verdict").endswith("but the trace is incomplete")
    assert picture.page.is_visible("#warning")
    expected = [*report["incomplete"], *report["processes"][0]["blind_spots"], "up to 4 KiB"]
    assert len(expected) > 1
    assert all(line in picture.text("#coverage") for line in expected)


def test_a_run_with_no_trace_is_not_called_clean(show, pinwatch, tmp_path):
    path = tmp_path / "report.html"
    pinwatch("run", "--format", "html", "--output", path, "--", "true", cwd=tmp_path).expect(3)
    picture = show(path)
    picture.press("n", "]", "+", ".", "0")
    assert picture.text("#nothing") == "No process was traced."
    assert "incomplete" in picture.text("#findings")


def test_its_policy_forbids_requests_and_markup(draw, registered):
    picture = draw(registered)
    assert picture.page.evaluate("fetch('data:,').then(() => 'made', () => 'refused')") == "refused"
    with pytest.raises(Exception, match="TrustedHTML"):
        picture.page.evaluate("document.body.innerHTML = '<b>'")
    assert any("Content Security Policy" in error for error in picture.errors)
    picture.errors.clear()


@pytest.mark.parametrize("form", ["html", "perfetto"])
def test_merged_parts_draw_the_same(pinwatch, resized, tmp_path, form):
    resized.analyze("--parts", tmp_path, "--pictures").expect(0)
    merged = pinwatch("merge", tmp_path, "--format", form).expect(0)
    assert merged.stdout == resized.analyze("--format", form).expect(0).stdout


def test_parts_without_pictures_say_how_to_get_them(show, pinwatch, resized, tmp_path):
    parts, path = tmp_path / "parts", tmp_path / "report.html"
    resized.analyze("--parts", parts).expect(0)
    pinwatch("merge", parts, "--format", "html", "--output", path).expect(0)
    picture = show(path)
    assert "--pictures" in picture.text("#nothing")
    assert len(picture.texts(".step")) == 5
    assert "--pictures" in pinwatch("merge", parts, "--format", "perfetto").stdout
