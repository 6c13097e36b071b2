"""Records the cases that the corpus lacks for a binary's format. scripts/record-corpus runs it."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from harness.corpus.cases import CASES, COPIED_MPI, Case, Tools, registered
from harness.corpus.entries import BASELINE, SOURCE_PREFIX, Entry, StoredJob
from harness.corpus.verdicts import Json, verdict_of, wording_of
from harness.lab import Job
from harness.paths import ROOT
from harness.pinwatch import Pinwatch, Recording
from harness.process import Command, output_of

# pinwatch quotes no source that is newer than its binary, so all files get the same date.
TAR_OPTIONS = ("--mtime=2024-01-01 00:00Z", "--owner=0", "--group=0", "--numeric-owner")
VERSION_BYTES = slice(8, 16)


def main() -> None:
    parser = argparse.ArgumentParser(prog="record-corpus")
    parser.add_argument("binary", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="pattern")
    arguments = parser.parse_args()
    cases = [it for it in CASES if any(fnmatchcase(it.name, glob) for glob in arguments.patterns)]
    if not cases:
        parser.error("no case has such a name; tests/harness/corpus/cases.py lists them")

    # The lab's unprivileged user must reach what is built.
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="corpus-", dir="/tmp") as name:
        top = Path(name)
        top.chmod(0o755)
        version, staged = record_missing(arguments.binary, cases, top)
        # The reports must come from the packed files alone, so the originals are gone by now.
        pinwatch = Pinwatch(arguments.binary.resolve(), top)
        for case in staged:
            entry = Entry(version, case.name)
            store(case, entry, StoredJob(pinwatch, top / case.name))
            print(f"stored {entry}")


def record_missing(binary: Path, cases: Sequence[Case], top: Path) -> tuple[int, list[Case]]:
    """Leaves the files of each recorded case in `top`, under the case's name."""
    with tempfile.TemporaryDirectory(prefix="work-", dir=top) as name:
        work = Path(name)
        work.chmod(0o755)
        tools = Tools(Pinwatch(Path(shutil.copy(binary, work / "pinwatch")), work))
        version = format_version(tools)
        missing = [case for case in cases if not Entry(version, case.name).archive.exists()]
        print(f"recording {len(missing)} of {len(cases)} cases in version {version}", flush=True)

        jobs = {case.name: case.recipe(tools) for case in missing}
        lab_jobs = {name: job for name, job in jobs.items() if isinstance(job, Job)}
        recordings = tools.lab.run(lab_jobs) if lab_jobs else {}
        for case in missing:
            job = jobs[case.name]
            recording = recordings[case.name] if isinstance(job, Job) else record_here(tools, job)
            gather(tools, case, recording, top / case.name)
        return version, missing


def record_here(tools: Tools, job: Command) -> Recording:
    # Otherwise the trace would name the library by a path in the user's home directory.
    job = job.with_env({"XDG_CACHE_HOME": str(tools.work / "cache")})
    return tools.pinwatch.record(job, status=None)


def format_version(tools: Tools) -> int:
    job = registered("unregister-first")(tools)
    assert isinstance(job, Command)
    (file,) = record_here(tools, job).files()
    return int.from_bytes(file.read_bytes()[VERSION_BYTES], "little")


def gather(tools: Tools, case: Case, recording: Recording, directory: Path) -> None:
    """Copies the trace, and all that its analysis reads."""
    # For a user with no home directory, pinwatch unpacks its library beside the trace.
    no_library = shutil.ignore_patterns("lib-*")
    shutil.copytree(recording.directory, directory / "trace", ignore=no_library)
    for name, make in case.files.items():
        shutil.copyfile(make(tools), directory / name)

    frames = "".join(
        tools.pinwatch(command, recording.directory, "--format", "json").expect(0, 1, 3, 4).stdout
        for command in ("dump", "analyze", "memory")
    )
    (directory / "symbols").mkdir()
    for module in map(Path, set(re.findall(r'"module": ?"([^"]+)"', frames))):
        if module.is_relative_to(tools.work) and not is_support_library(module):
            keep_symbols(module, directory / "symbols")
    for source in set(re.findall(rf'"file": ?"{SOURCE_PREFIX}([^"]+)"', frames)):
        original = next(root / source for root in tools.source_roots if (root / source).exists())
        (directory / source).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, directory / source)


def is_support_library(module: Path) -> bool:
    """These are large, and no report shows their lines."""
    return module.name in ("libpinwatch.so", "mca_btl_openib.so", COPIED_MPI)


def keep_symbols(module: Path, directory: Path) -> None:
    (build_id,) = re.findall(r"Build ID: (\w+)", output_of("readelf", "--notes", module))
    debug_file = directory / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    output_of("objcopy", "--only-keep-debug", module, debug_file)
    debug_file.chmod(0o644)


def store(case: Case, entry: Entry, job: StoredJob) -> None:
    for file in job.directory.rglob("*"):
        os.utime(file, (0, 0))
        if file.is_file() and f"{ROOT}/".encode() in file.read_bytes():
            raise SystemExit(f"{case.name}: {file.name} holds the path of this checkout")

    reports = [report_of(job, command.split()) for command in case.commands]
    check_what_it_shows(case, reports)
    job.run("analyze", "--write-baseline", BASELINE).expect(0, 1, 3, 4)

    entry.archive.parent.mkdir(parents=True, exist_ok=True)
    recorder = job.pinwatch("--version").expect(0).stdout.strip()
    text = json.dumps({"recorded_by": recorder, "reports": reports}, indent=1)
    entry.reports_file.write_text(f"{text}\n")
    output_of("tar", *TAR_OPTIONS, "--sort=name", "-cJf", entry.archive, "-C", job.directory, ".")


def report_of(job: StoredJob, arguments: list[str]) -> Json:
    result = job.run(*arguments, "--format", "json")
    return {"arguments": arguments, "verdict": verdict_of(result), "wording": wording_of(result)}


def check_what_it_shows(case: Case, reports: list[Json]) -> None:
    findings = [it for report in reports for it in report["verdict"].get("findings", [])]
    found = {f"{it['level']} {it['rule']}" for it in findings}
    folder = case.name.split("/")[0]
    is_right = {case.shows, f"{case.shows} {folder}"} & found if case.shows else not found
    if not is_right:
        raise SystemExit(f"{case.name}: expected {case.shows}, but found {sorted(found)}")


if __name__ == "__main__":
    main()
