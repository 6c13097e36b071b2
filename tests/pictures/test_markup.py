"""Names that are full of markup, quotes and escape codes stay text."""

import shutil
from pathlib import Path

import pytest

from harness.paths import CUDA_PROGRAMS

MARKUP = "</script><!--<script><img src=x onerror='throw 1'>&amp;"
FUNCTION = f'{MARKUP}"\x1b[2J\u2028\u202e'
PLACEHOLDER = "f" * len(FUNCTION.encode())
FILE = f'{MARKUP}"\x1b[31m\u2028\u2029`${{x}}`.c'


def shown(name):
    return "".join(it if it.isprintable() else f"\\u{{{ord(it):x}}}" for it in name)


@pytest.fixture(scope="module")
def trace(pinwatch, standin, tmp_path_factory):
    source = tmp_path_factory.mktemp("markup") / FILE
    source.parent.mkdir()
    shutil.copyfile(CUDA_PROGRAMS / "pictured.c", source)
    program = standin.program(source, flags=[f"-Drelease={PLACEHOLDER}"])
    # No compiler takes such a name, but a binary may hold any.
    binary = Path(program.words[0])
    binary.write_bytes(binary.read_bytes().replace(PLACEHOLDER.encode(), FUNCTION.encode()))
    trace = pinwatch.record(program.with_arguments("0"))
    site = trace.report().findings[0].event("release")["site"]
    assert FUNCTION in site["function"]
    assert site["file"].endswith(FILE)
    return trace


def test_they_stay_text_on_the_page(draw, trace):
    picture = draw(trace)
    release = picture.text(".step >> nth=2")
    assert shown(FUNCTION) in release
    assert shown(FILE) in release
    assert "/* </script><!-- <img src=x onerror=\"document.title='run'\"> */" in release
    assert shown(FUNCTION) in picture.hover(picture.markers()[2], picture.centre("#plot")[1])
    assert shown(FILE.rpartition("/")[2].removesuffix(".c")) in picture.text("#coverage")
    assert picture.page.title() == "pinwatch: 1 finding (1 confirmed)"
    assert (picture.page.locator("img").count(), picture.page.locator("script").count()) == (0, 2)
    assert not set("\x1b\u2028\u2029\u202e") & set(picture.page.content())


def test_they_stay_text_for_perfetto(viewer, trace):
    text = trace.analyze("--format", "perfetto").expect(1).stdout
    assert not set("\x1b\u2028\u2029\u202e") & set(text)
    slices = [it for process in viewer.read(text).values() for it in process]
    (release,) = (it for it in slices if it["name"].startswith("step 3"))
    assert shown(FUNCTION) in release["args"]["place"]
    assert shown(FILE.rpartition("/")[2]) in release["args"]["place"]


@pytest.mark.parametrize("command", ["memory", "dump"])
@pytest.mark.parametrize("form", ["text", "json"])
def test_they_stay_text_in_the_other_commands(pinwatch, trace, command, form):
    text = pinwatch(command, trace.directory, "--format", form).expect(0).stdout
    assert "<img src=x" in text
    assert not set("\x1b\u2028\u2029\u202e") & set(text)
