"""A damaged trace gets a partial result or a clear refusal, and never a false "clean"."""

import random
import shutil

import pytest

from harness import long_run
from harness.process import Command, run
from harness.report import Report

HEADER_BYTES, SLOT_BYTES, CHECKED_HEADER_BYTES = 256, 128, 96
LIMITS = ("prlimit", f"--data={1 << 30}", "--cpu=20")


@pytest.fixture(scope="module", params=["faulty", "cured"])
def original(request, pinwatch, standin, openmpi):
    return pinwatch.record(openmpi.launch(long_run.program(standin, openmpi, request.param, 100)))


@pytest.fixture
def copy(pinwatch, original, tmp_path):
    return pinwatch.trace(shutil.copytree(original.directory, tmp_path / "trace"))


def within_limits(trace, command, *options):
    result = run(
        Command([trace.pinwatch.binary, command, trace.directory, *options]).under(*LIMITS)
    )
    assert "panicked" not in result.stderr
    return result


def a_byte_that_matters(content, generator):
    occupied = int.from_bytes(content[40:46], "little")
    if generator.random() < 0.2:
        return generator.randrange(CHECKED_HEADER_BYTES)
    return HEADER_BYTES + generator.randrange(occupied * SLOT_BYTES)


def cut(content, at, _generator):
    del content[at:]


def flip(content, at, generator):
    content[at] ^= 1 << generator.randrange(8)


def scramble(content, at, generator):
    content[at : at + 2000] = generator.randbytes(2000)


def wipe(content, at, _generator):
    start = at // 4096 * 4096
    content[start : start + 4096] = bytes(4096)


@pytest.mark.parametrize("damage", [cut, flip, scramble, wipe])
@pytest.mark.parametrize("cases", [8, pytest.param(60, marks=pytest.mark.full)])
def test_damage_to_one_rank_is_told(original, copy, damage, cases):
    generator, file, true_report = random.Random(1), copy.files()[0], original.report()
    intact = file.read_bytes()
    for _ in range(cases):
        content = bytearray(intact)
        damage(content, a_byte_that_matters(content, generator), generator)
        file.write_bytes(content)
        report = Report(within_limits(copy, "analyze", "--format", "json").expect(1, 3))
        assert not report["complete"]
        assert report["incomplete"]
        # The other rank still shows the upload.
        assert bool(report.alarms) == bool(true_report.alarms)
        within_limits(copy, "dump").expect(0, 3)


def set_version(file, version):
    with file.open("r+b") as content:
        content.seek(8)
        content.write(version.to_bytes(8, "little"))


@pytest.mark.parametrize("command", ["analyze", "dump"])
def test_a_newer_version_is_refused(copy, command):
    for file in copy.files():
        set_version(file, 3)
    result = within_limits(copy, command).expect(2)
    assert "version 3" in result.stderr
    assert "upgrade" in result.stderr


def test_one_file_of_a_newer_version_is_named(copy):
    set_version(copy.files()[0], 3)
    assert copy.files()[0].name in " ".join(copy.report()["incomplete"])


@pytest.mark.parametrize("kind", ["fifo", "endless", "huge", "dangling", "loop"])
def test_a_file_that_cannot_be_read_to_its_end_holds_nothing_up(copy, kind):
    odd = copy.files()[0].with_name("odd.pwt")
    words = {
        "fifo": ["mkfifo"],
        "endless": ["ln", "-s", "/dev/zero"],
        "huge": ["truncate", "-s", "100G"],
        "dangling": ["ln", "-s", "nowhere"],
        "loop": ["ln", "-s", "."],
    }[kind]
    run(Command([*words, odd])).expect(0)
    report = Report(within_limits(copy, "analyze", "--format", "json").expect(0, 1, 3))
    assert len(report["processes"]) == 2
