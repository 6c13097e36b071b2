"""Traces of every format version give the findings that they gave to the binary that wrote them.

The wording may differ: rules/test_snapshots.py holds that.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness.corpus.cases import CASES
from harness.corpus.entries import BASELINE, Entry, stored_entries
from harness.corpus.verdicts import verdict_of
from harness.paths import GATE_SAMPLES
from harness.process import output_of, run
from harness.report import Report

ENTRIES = stored_entries()
WITH_FINDINGS = [entry for entry in ENTRIES if entry.reports()[0]["verdict"]["findings"]]
JSON = ("--format", "json")


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_a_stored_trace_gives_the_same_verdicts(unpacked, entry):
    for report in entry.reports():
        assert verdict_of(unpacked(entry).run(*report["arguments"], *JSON)) == report["verdict"]


@pytest.fixture(scope="module")
def without_system_libraries(pinwatch, tmp_path_factory):
    """The wrapper under which pinwatch runs on copies of its own libraries, and sees no others."""
    copies = tmp_path_factory.mktemp("libraries")
    libraries = [Path(it) for it in re.findall(r"(/\S+) \(0x", output_of("ldd", pinwatch.binary))]
    for library in libraries:
        shutil.copy(library, copies)
    (loader,) = [copies / it.name for it in libraries if it.name.startswith("ld-")]
    hide = ("sh", "-c", 'mount -t tmpfs tmpfs /usr/lib && exec "$@"', "sh")
    return ("unshare", "--map-root-user", "--mount", *hide, loader, "--library-path", copies)


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_no_report_depends_on_the_system_libraries(unpacked, without_system_libraries, entry):
    """Otherwise an update of Debian's packages would fail the corpus or the snapshots."""
    job = unpacked(entry)
    for report in entry.reports():
        command = job.command(report["arguments"]).under(*without_system_libraries)
        result = run(command.with_arguments(*JSON), cwd=job.directory)
        assert verdict_of(result) == report["verdict"]
        if entry.has_snapshot:
            assert run(command, cwd=job.directory).stdout == job.run(*report["arguments"]).stdout


@pytest.mark.parametrize("entry", WITH_FINDINGS, ids=str)
def test_a_stored_baseline_still_excuses_its_findings(unpacked, entry):
    result = unpacked(entry).run("analyze", "--fail-on=latent", "--baseline", BASELINE, *JSON)
    report = Report(result.expect(0))
    assert {finding["baseline"] for finding in report.findings} == {"known"}
    assert report["gate"]["absent"] == []


def test_the_sample_baseline_matches_a_version_1_trace(unpacked):
    sample = GATE_SAMPLES / "baseline-1.json"
    job = unpacked(Entry(1, "other/gate"))
    job.run("analyze", "--as", "openmpi-4.0.1").expect(1)
    result = job.run("analyze", "--as", "openmpi-4.0.1", "--baseline", sample, *JSON)
    (finding,) = Report(result.expect(0)).findings
    (known,) = json.loads(sample.read_text())["findings"]
    assert (finding["baseline"], finding["fingerprint"]) == ("known", known["fingerprint"])


def test_every_case_is_stored():
    unstored = {case.name for case in CASES} - {entry.name for entry in ENTRIES}
    assert unstored == set(), "run scripts/record-corpus"
