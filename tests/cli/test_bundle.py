"""A bundle gives the reports of its trace directory, with the program and its source gone."""

import json
import random
import shutil
import stat
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.mpi import mpi4py_command
from harness.paths import ROOT
from harness.process import Command, output_of, run
from harness.source import marked

PROGRAMS = ROOT / "tests/programs/bundle"
FREE = "free(halo); /* mark: free */"
FORMATS = ("text", "json", "sarif", "junit", "html", "perfetto")
READINGS = [
    *(("analyze", "--format", name) for name in FORMATS),
    ("analyze", "--as", "openmpi-4.0.1"),
    ("memory",),
    ("memory", "--format", "json"),
    ("dump", "--rank", "1"),
    ("dump", "--format", "json"),
]


@dataclass(frozen=True)
class Ticket:
    traces: Path
    bundle: Path
    without_source: Path
    listing: str
    outputs: dict
    """Each reading's status and output, from the directory while the program was still there."""


def read(pinwatch, path, reading):
    result = pinwatch(reading[0], path, *reading[1:]).expect(0, 1)
    return result.status, result.stdout, result.stderr


def make_ticket(pinwatch, job, project, readings):
    recording = pinwatch.record(job)
    traces, bundle, bare = recording.directory, recording.cwd / "a.tar.gz", recording.cwd / "b.tgz"
    outputs = {reading: read(pinwatch, traces, reading) for reading in readings}
    recording.analyze("--write-baseline", recording.cwd / "baseline.json").expect(0)
    listing = pinwatch("bundle", traces, "--output", bundle).expect(0).stdout
    pinwatch("bundle", traces, "--no-source", "-o", bare).expect(0)
    shutil.rmtree(project)
    return Ticket(traces, bundle, bare, listing, outputs)


def build(mpi, project):
    source = shutil.copy(PROGRAMS / "ticket.c", project)
    flags = ("-g", "-O1", "-Wall", "-Wextra", "-Werror", "-o", project / "ticket")
    run(mpi.compiler("c").with_arguments(source, *flags)).expect(0)
    return mpi.launch(Command([project / "ticket"]))


@pytest.fixture(scope="module")
def ticket(pinwatch, openmpi, tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    return make_ticket(pinwatch, build(openmpi, project), project, READINGS)


@pytest.fixture
def traces(ticket, tmp_path):
    """A copy to change."""
    return shutil.copytree(ticket.traces, tmp_path / "traces")


def members(bundle):
    with tarfile.open(bundle) as archive:
        return {it.name: file.read() for it in archive if (file := archive.extractfile(it))}


def release(report):
    (finding,) = [it for it in report.findings if it["rule"] == "freed-in-flight"]
    return finding.event("release")


@pytest.mark.parametrize("reading", READINGS, ids=" ".join)
def test_every_reading_is_the_same_from_the_bundle(pinwatch, ticket, reading):
    assert read(pinwatch, ticket.bundle, reading) == ticket.outputs[reading]


def test_the_directory_alone_has_lost_the_lines_that_the_bundle_has(pinwatch, ticket):
    assert release(pinwatch.trace(ticket.traces).report()).line is None
    step = release(pinwatch.trace(ticket.bundle).report())
    assert (step.line, step["source"].strip()) == (marked(PROGRAMS / "ticket.c", "free"), FREE)
    assert [frame["function"] for frame in step["stack"][:2]] == ["discard", "main"]


def test_a_baseline_from_the_directory_accepts_the_bundle(pinwatch, ticket):
    pinwatch("analyze", ticket.bundle).expect(1)
    baseline = ticket.bundle.with_name("baseline.json")
    pinwatch("analyze", ticket.bundle, "--baseline", baseline).expect(0)


def test_parts_of_a_bundle_merge_into_its_report(pinwatch, ticket, tmp_path):
    pinwatch("analyze", ticket.bundle, "--parts", tmp_path).expect(0)
    assert read(pinwatch, tmp_path, ["merge"]) == ticket.outputs["analyze", "--format", "text"]


def test_a_python_job_keeps_its_lines(pinwatch, openmpi, tmp_path):
    script = Path(shutil.copy(PROGRAMS / "ticket.py", tmp_path))
    job = openmpi.launch(mpi4py_command(openmpi, script, tmp_path))
    ticket = make_ticket(pinwatch, job, tmp_path, [("analyze",), ("dump",)])
    for reading, output in ticket.outputs.items():
        assert read(pinwatch, ticket.bundle, reading) == output
    assert "# mark: second" in pinwatch("analyze", ticket.bundle).expect(1).stdout
    assert "# mark: second" not in pinwatch("analyze", ticket.without_source).expect(1).stdout


def test_the_listing_names_every_file_that_gave_something(ticket):
    held = members(ticket.bundle)
    (source,) = json.loads(held["pinwatch-bundle/source.json"])
    binaries = [it["name"]["path"] for it in json.loads(held["pinwatch-bundle/symbols.json"])]
    traces = [path.name for path in ticket.traces.rglob("*.pwt")]
    assert source.removesuffix(".c") in binaries
    assert [name for name in (source, *binaries, *traces) if name not in ticket.listing] == []
    assert "2 traces" in ticket.listing


def test_only_lines_on_a_stack_are_held_and_only_the_owner_reads_them(ticket):
    contents = b"".join(members(ticket.bundle).values())
    assert FREE.encode() in contents
    assert b"static char inbox" not in contents
    assert stat.S_IMODE(ticket.bundle.stat().st_mode) == 0o600


def test_no_source_leaves_out_the_text_and_says_so(pinwatch, ticket, tmp_path):
    again = tmp_path / "again.tar.gz"
    listing = pinwatch("bundle", ticket.bundle, "--no-source", "-o", again).expect(0).stdout
    assert "no source lines" in listing
    for bundle in (ticket.without_source, again):
        assert b"halo" not in b"".join(members(bundle).values())
        report = pinwatch.trace(bundle).report()
        assert release(report).line == marked(PROGRAMS / "ticket.c", "free")
        assert release(report)["source"] is None
        assert any("--no-source" in note for note in report["notes"])


def test_files_that_a_bundle_names_are_not_used_unless_symbols_says_so(pinwatch, openmpi, tmp_path):
    (project := tmp_path / "project").mkdir()
    recording = pinwatch.record(build(openmpi, project))
    project.rename(tmp_path / "away")
    made = pinwatch("bundle", recording.directory, "-o", tmp_path / "a.tar.gz").expect(0)
    assert "ticket cannot be read here" in made.stderr
    (tmp_path / "away").rename(project)
    assert release(recording.report())["source"].strip() == FREE

    bundle = pinwatch.trace(tmp_path / "a.tar.gz")
    assert release(bundle.report()).line is None
    step = release(bundle.report("--symbols", project))
    assert (step.line, step["source"]) == (marked(PROGRAMS / "ticket.c", "free"), None)


def test_runs_keep_their_order_markers_and_status_files(pinwatch, traces, tmp_path):
    (older,) = traces.iterdir()
    (newer := traces / "run-0").mkdir()
    (newer / "pinwatch-run").touch()
    for directory in (traces, newer):
        (directory / "other.status").write_text("{}")
    (newer / "notes.txt").write_text("private")
    newest, both = tmp_path / "newest.tar.gz", tmp_path / "both.tar.gz"
    pinwatch("bundle", traces, "-o", newest).expect(0)
    pinwatch("bundle", traces, "-o", both, "--all-runs").expect(0)

    held = {name.partition("/traces/")[2] for name in members(newest)} - {""}
    assert held == {"other.status", "run-0/other.status", "run-0/pinwatch-run"}
    for bundle, options in ((newest, []), (both, []), (both, ["--all-runs"])):
        assert pinwatch.trace(bundle).report(*options) == pinwatch.trace(traces).report(*options)
    notes = pinwatch.trace(newest).report("--all-runs")["notes"]
    assert any(f"`pinwatch bundle --all-runs` adds {older.name}" in note for note in notes)


def test_one_trace_can_be_bundled(pinwatch, traces, tmp_path):
    trace = next(traces.rglob("*.pwt")).rename(tmp_path / "renamed")
    pinwatch("bundle", "renamed", "-o", "one.tar.gz", cwd=tmp_path).expect(0)
    assert pinwatch.trace(tmp_path / "one.tar.gz").report() == pinwatch.trace(trace).report()


def test_a_file_that_is_no_trace_stays_a_gap_and_stays_out(pinwatch, traces, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    (run_directory,) = traces.iterdir()
    (run_directory / "link.pwt").symlink_to(tmp_path / "secret")
    bundle = tmp_path / "a.tar.gz"
    assert "link.pwt" in pinwatch("bundle", traces, "-o", bundle).expect(0).stderr
    assert b"hunter2" not in b"".join(members(bundle).values())
    (gap,) = pinwatch.trace(bundle).report()["incomplete"]
    assert gap.startswith(f"cannot read a.tar.gz/{run_directory.name}/link.pwt")


@pytest.mark.full
def test_traces_of_zeroes_are_stored_so_that_a_reader_takes_them(pinwatch, traces, tmp_path):
    output_of("truncate", "--size=100M", next(traces.iterdir()) / "crashed.pwt")
    pinwatch("bundle", traces, "-o", tmp_path / "a.tar.gz").expect(0)
    (gap,) = pinwatch.trace(tmp_path / "a.tar.gz").report()["incomplete"]
    assert "crashed.pwt" in gap


def test_a_failed_write_leaves_the_old_file_and_nothing_else(pinwatch, traces, tmp_path):
    with next(traces.rglob("*.pwt")).open("ab") as trace:
        trace.write(random.Random(1).randbytes(1 << 16))
    (out := tmp_path / "out").mkdir()
    (old := out / "a.tar.gz").write_text("old")
    command = Command([pinwatch.binary, "bundle", traces, "-o", old])
    result = run(command.under("sh", "-c", 'ulimit -f 8; exec "$@"', "sh")).expect(2)
    assert f"cannot write {old}: File too large" in result.stderr
    assert (list(out.iterdir()), old.read_text()) == ([old], "old")


def test_a_wrong_output_is_refused(pinwatch, traces):
    trace = next(traces.rglob("*.pwt"))
    before = trace.read_bytes()
    for output, reason in (
        (trace, "one of the files to be bundled"),
        (traces, "it is a directory"),
        (traces / "no/a.tar.gz", "there is no directory"),
        ("-", "must be a regular file"),
    ):
        assert reason in pinwatch("bundle", traces, "-o", output).expect(2).stderr
    assert trace.read_bytes() == before
