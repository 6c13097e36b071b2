"""Stacks show the right lines, or none, whatever has become of the binary."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.paths import ROOT
from harness.pinwatch import Recording
from harness.process import Command, output_of
from harness.source import marked

PROGRAMS = ROOT / "tests/programs/symbols"
SOURCE = PROGRAMS / "inlined.c"
RELEASE = marked(SOURCE, "release")
WITH_AND_WITHOUT_ID = pytest.mark.parametrize("build_id", ["sha1", "none"])


@dataclass(frozen=True)
class Run:
    """A recording of a private copy of the program, which a test may then change."""

    binary: Path
    recording: Recording

    def release(self, *options):
        (finding,) = self.recording.report(*options).findings
        return finding.event("release")

    def assert_no_lines_because(self, reason):
        report = self.recording.report()
        (finding,) = report.findings
        site = finding.event("release")["site"]
        assert (site["file"], site["line"], site["module"]) == (None, None, str(self.binary))
        (note,) = report["notes"]
        assert reason in note


@pytest.fixture
def record(pinwatch, standin, tmp_path):
    def record(*flags, source=SOURCE, prepare=lambda binary: None):
        program = standin.program(source, flags=flags)
        binary = Path(shutil.copy(program.words[0], tmp_path / "app"))
        prepare(binary)
        return Run(binary, pinwatch.record(Command([binary], program.env)))

    return record


def split_off_debug_file(binary, destination, *options):
    destination.parent.mkdir(parents=True, exist_ok=True)
    output_of("objcopy", "--only-keep-debug", "--compress-debug-sections", binary, destination)
    output_of("objcopy", "--strip-all", *options, binary)


@pytest.mark.parametrize("flags", [(), ("-O3", "-no-pie"), ("-gdwarf-4", "-flto")], ids=str)
def test_inlined_calls_are_frames_of_their_own(record, flags):
    run = record(*flags)
    release = run.release()
    assert [frame["function"] for frame in release["stack"][:3]] == ["drop_pages", "renew", "main"]
    assert release.stack_lines[:3] == [RELEASE, marked(SOURCE, "drop"), marked(SOURCE, "renew")]
    assert run.recording.report()["notes"] == []


def test_cpp_is_shown_in_the_users_method_and_not_in_the_standard_library(record):
    source = PROGRAMS / "staging.cpp"
    (finding,) = record(source=source).recording.report().findings
    for role, method, mark in [
        ("registration", "pin", "register"),
        ("release", "renew", "release"),
    ]:
        assert finding.event(role)["site"]["function"] == f"sim::Staging<double>::{method}"
        assert finding.event(role).line == marked(source, mark)


def test_cpp_allocations_are_named_operator_new(record):
    source = PROGRAMS / "staging.cpp"
    allocations = record(source=source).recording.events("allocation")
    assert (allocations[-1]["api"], allocations[-1].line) == (
        "operator new",
        marked(source, "allocate-again"),
    )


def test_fortran_procedures_have_their_source_names(pinwatch, builder, mpi):
    source = PROGRAMS / "halo.f90"
    program = Command([builder.program(source, mpi=mpi, flags=["-fno-inline"])])
    events = pinwatch.record(mpi.launch(program, ranks=1)).events("allocation", "transfer")
    by_line = {event.line: event for event in events}
    allocation, broadcast = (by_line[marked(source, mark)] for mark in ("allocate", "broadcast"))
    callers = [frame["function"] for frame in allocation["stack"][:2]]
    assert callers == ["halo::resize", "solver"]
    assert (broadcast["site"]["function"], broadcast["api"]) == ("share", "MPI_Bcast")


@WITH_AND_WITHOUT_ID
def test_a_debug_link_is_followed(record, tmp_path, build_id):
    debug = tmp_path / ".debug/lines.dbg"
    run = record(
        f"-Wl,--build-id={build_id}",
        prepare=lambda binary: split_off_debug_file(binary, debug, f"--add-gnu-debuglink={debug}"),
    )
    assert run.release().line == RELEASE


@WITH_AND_WITHOUT_ID
def test_another_builds_debug_file_is_ignored(record, standin, tmp_path, build_id):
    debug, flag = tmp_path / "app.debug", f"-Wl,--build-id={build_id}"
    run = record(
        flag,
        prepare=lambda binary: split_off_debug_file(binary, debug, f"--add-gnu-debuglink={debug}"),
    )
    other = standin.program(SOURCE, flags=[flag, "-O0"]).words[0]
    output_of("objcopy", "--only-keep-debug", other, debug)
    run.assert_no_lines_because("app is stripped")


def test_a_debug_file_is_found_by_build_id_even_if_the_binary_is_gone(record, tmp_path):
    debug = tmp_path / "store/.build-id/01/23456789abcdef.debug"
    flag = "-Wl,--build-id=0x0123456789abcdef"
    run = record(flag, prepare=lambda binary: split_off_debug_file(binary, debug))
    run.binary.unlink()
    assert run.release("--symbols", tmp_path / "store").line == RELEASE


def test_a_stripped_binary_gives_an_offset_that_addr2line_understands(record, standin):
    run = record(prepare=lambda binary: output_of("strip", binary))
    run.assert_no_lines_because("app is stripped")
    offset = run.release()["site"]["offset"]
    assert f"app+{offset}" in run.recording.analyze().stdout
    answer = output_of("addr2line", "-e", standin.program(SOURCE).words[0], offset)
    assert re.match(rf".*/{RELEASE.file}:{RELEASE.number}\b", answer)


def test_without_debug_information_the_site_is_still_past_the_static_runtime(record):
    run = record("-g0")
    run.assert_no_lines_because("build with -g")
    registration = run.recording.report().findings[0].event("registration")
    assert (registration["api"], registration["site"]["function"]) == ("cudaHostRegister", "main")


@WITH_AND_WITHOUT_ID
def test_a_rebuilt_binary_gives_no_lines(record, standin, build_id):
    flag = f"-Wl,--build-id={build_id}"
    run = record(flag)
    assert run.release().line == RELEASE
    shutil.copy(standin.program(SOURCE, flags=[flag, "-O0"]).words[0], run.binary)
    run.assert_no_lines_because("since the run")
    assert run.release()["site"]["function"] is None


def test_a_trace_analyzes_where_the_binary_is_missing_or_elsewhere(record, pinwatch, tmp_path):
    run = record()
    elsewhere = tmp_path / "elsewhere"
    moved = pinwatch.trace(shutil.move(run.recording.directory, elsewhere / "trace"))
    run.binary.rename(elsewhere / "app")
    run = Run(run.binary, moved)
    run.assert_no_lines_because("--symbols")
    assert run.release("--symbols", elsewhere).line == RELEASE


def test_a_source_that_was_edited_since_is_not_quoted(record, tmp_path):
    source = Path(shutil.copy(SOURCE, tmp_path))
    run = record(source=source)
    assert "return munmap(" in run.recording.analyze().stdout
    source.write_text("edited\n" * 100)
    text = run.recording.analyze().stdout
    assert f"{RELEASE.file}:{RELEASE.number}" in text
    assert "edited\n" not in text


@pytest.mark.parametrize("replacement", ["fifo", "device", "directory", "truncated"])
def test_paths_that_lead_to_something_else_are_not_read(record, tmp_path, replacement):
    run = record()
    start = run.binary.read_bytes()[:1000]
    run.binary.unlink()
    {
        "fifo": os.mkfifo,
        "device": lambda path: path.symlink_to("/dev/zero"),
        "directory": Path.mkdir,
        "truncated": lambda path: path.write_bytes(start),
    }[replacement](run.binary)
    run.assert_no_lines_because("cannot be read")


def test_a_fifo_in_place_of_the_source_is_not_read(record, tmp_path):
    source = Path(shutil.copy(SOURCE, tmp_path))
    run = record(source=source)
    source.unlink()
    os.mkfifo(source)
    os.utime(source, (0, 0))
    assert f"{RELEASE.file}:{RELEASE.number}" in run.recording.analyze().expect(1).stdout
