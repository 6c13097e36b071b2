"""Each rule's text report is what tests/snapshots shows. `pytest --renew-snapshots` rewrites those.

The reports are made from the corpus. Each case is taken from the oldest version that has it, so
storing the traces of a new format changes no snapshot.
"""

import re

import pytest

from harness.corpus.entries import SOURCE_PREFIX, stored_entries
from harness.paths import SNAPSHOTS

OLDEST = {entry.name: entry for entry in reversed(stored_entries()) if entry.has_snapshot}
RENEW = "if the change is meant, run: pytest tests/rules/test_snapshots.py --renew-snapshots"


def snapshot_of(name):
    return SNAPSHOTS / f"{name}.txt"


def transcript(job, arguments):
    result = job.run(*arguments).expect(0, 1, 3)
    text = result.stdout.replace(SOURCE_PREFIX, "")
    return f"$ pinwatch {' '.join(arguments)}\n{text}(exit status {result.status})\n"


@pytest.mark.parametrize("name", sorted(OLDEST))
def test_the_text_report_is_as_in_its_snapshot(pytestconfig, unpacked, name):
    entry, snapshot = OLDEST[name], snapshot_of(name)
    text = "\n".join(transcript(unpacked(entry), it["arguments"]) for it in entry.reports())
    if pytestconfig.getoption("--renew-snapshots"):
        snapshot.parent.mkdir(parents=True, exist_ok=True)
        snapshot.write_text(text)
    assert snapshot.exists(), RENEW
    assert text == snapshot.read_text(), RENEW


def test_every_rule_has_a_stored_trace_and_a_snapshot(pinwatch):
    rules = re.findall(r"^# (\S+)$", pinwatch("explain", "rules").expect(0).stdout, re.MULTILINE)
    stored = {
        entry.folder
        for entry in OLDEST.values()
        if any(finding["rule"] == entry.folder for finding in entry.findings())
    }
    assert stored == set(rules), "add a case to harness/corpus/cases.py; run scripts/record-corpus"
    shown = {
        snapshot.parent.name
        for snapshot in SNAPSHOTS.glob("*/*.txt")
        if f"[{snapshot.parent.name}]" in snapshot.read_text()
    }
    assert shown == set(rules), RENEW


def test_no_snapshot_is_left_without_its_trace():
    assert set(SNAPSHOTS.glob("*/*")) <= set(map(snapshot_of, OLDEST))
