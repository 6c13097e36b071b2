"""Only new findings fail. Each change is made to a real program, which is built and run again."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness.gate import AS, FUNCTION, STAGING, outcomes
from harness.process import Command
from harness.source import marked

SAMPLE = Path(__file__).parent / "samples/baseline-1.json"


def novelties(report):
    return {it.event("release").line: it["baseline"] for it in report.findings}


def line(mark):
    return marked(STAGING, mark)


def assert_same_cause(changed, checkout, baseline):
    """Returns the finding before and after."""
    (before,), report = checkout.report(*AS).findings, changed.report(*AS, "--baseline", baseline)
    assert {(it["fingerprint"], it["baseline"]) for it in report.findings} == {
        (before["fingerprint"], "known")
    }
    assert (report.status, report["gate"]["absent"]) == (0, [])
    return before, report.findings[0]


def test_a_known_finding_passes_and_is_listed(checkout, baseline):
    checkout.analyze(*AS).expect(1)
    text = checkout.analyze(*AS, "--baseline", baseline).expect(0).stdout
    assert f"known: likely stale-registration in {FUNCTION}" in text
    assert "1 of them in the baseline" in text
    assert outcomes(checkout.junit(*AS, "--baseline", baseline)) == ["Passed", "Skipped"]


def test_other_addresses_sizes_and_checkout(checkouts, checkout, baseline):
    changed = checkouts.record("-DBYTES=(6<<20)", file="moved/staging.c")
    before, after = assert_same_cause(changed, checkout, baseline)
    assert before.addresses != after.addresses
    assert after.event("release")["length"] == 6 << 20
    assert after.event("release")["site"]["file"] == str(changed.root / "moved/staging.c")


def test_other_numbers_of_ranks_and_jobs(checkouts, checkout, baseline, tmp_path):
    changed = checkouts.record(ranks=3, jobs=2)
    assert assert_same_cause(changed, checkout, baseline)[1]["ranks"] == [0, 1, 2]
    changed.analyze(*AS, "--write-baseline", tmp_path / "again.json").expect(0)
    assert (tmp_path / "again.json").read_text() == baseline.read_text()
    (result,) = changed.sarif(*AS)["results"]
    assert len(result["properties"]["seen"]) == len(changed.report().findings) == 2
    assert outcomes(changed.junit(*AS)) == ["Passed", "Failure"]


def test_shifted_lines_and_other_spacing(checkouts, checkout, baseline):
    def edit(text):
        reworded = "\n\n\tcudaFreeHost( buffer );  // known"
        return "\n" * 40 + text.replace("cudaFreeHost(buffer); /* mark: release */", reworded)

    before, after = assert_same_cause(checkouts.record(edit=edit), checkout, baseline)
    assert after.event("release").line.number == before.event("release").line.number + 42


def test_a_source_that_is_not_at_hand(checkouts, checkout, baseline, tmp_path):
    changed = checkouts.record()
    shutil.rmtree(changed.root / "src")
    report = changed.report(*AS, "--baseline", baseline)
    assert (report.status, report.findings[0].event("release")["source"]) == (0, None)
    changed.analyze(*AS, "--write-baseline", tmp_path / "bare.json").expect(0)
    checkout.analyze(*AS, "--baseline", tmp_path / "bare.json").expect(0)


def test_a_second_cause_in_the_same_function_fails(two_causes, baseline):
    report = two_causes.report(*AS, "--baseline", baseline)
    assert novelties(report) == {line("another"): "new", line("release"): "known"}
    assert report.status == 1
    results = two_causes.sarif(*AS, "--baseline", baseline)["results"]
    assert [it["baselineState"] for it in results] == ["new", "unchanged"]


def test_a_second_cause_with_the_same_text_fails(checkouts, baseline):
    report = checkouts.record("-DTWIN").report(*AS, "--baseline", baseline)
    assert novelties(report) == {line("release"): "known", line("twin"): "new"}
    assert len({it["fingerprint"] for it in report.findings}) == 2
    assert report.status == 1


def test_a_cured_cause_is_named_and_excuses_no_other(checkouts, baseline):
    changed = checkouts.record("-DCURED", "-DANOTHER")
    report = changed.report(*AS, "--baseline", baseline)
    assert (novelties(report), report.status) == ({line("another"): "new"}, 1)
    assert report["gate"]["absent"] == json.loads(baseline.read_text())["findings"]
    assert any("no longer occurs" in it and "cudaFreeHost(buffer)" in it for it in report["notes"])


def test_a_level_that_has_risen_fails(checkout, baseline, tmp_path):
    latent = tmp_path / "latent.json"
    checkout.analyze("--write-baseline", latent).expect(0)
    checkout.analyze("--fail-on=latent", "--baseline", latent).expect(0)
    text = checkout.analyze(*AS, "--baseline", latent).expect(1).stdout
    assert "baseline: risen" in text
    assert "without --as" in " ".join(text.split())
    assert checkout.sarif(*AS, "--baseline", latent)["results"][0]["baselineState"] == "updated"
    checkout.analyze("--fail-on=latent", "--baseline", baseline).expect(0)


def test_a_suppressed_finding_is_not_written_and_does_not_seem_cured(
    checkout, baseline, config, tmp_path
):
    suppress = config('[[suppress]]\nrule = "stale-*"\nreason = "theirs"')
    assert checkout.report(*AS, suppress, "--baseline", baseline)["gate"]["absent"] == []
    checkout.analyze(*AS, suppress, "--write-baseline", tmp_path / "new.json").expect(0)
    assert json.loads((tmp_path / "new.json").read_text())["findings"] == []


def test_renewing_is_judged_by_the_old_baseline(two_causes, baseline, tmp_path):
    path = shutil.copy(baseline, tmp_path)
    two_causes.analyze(*AS, "--baseline", path, "--write-baseline", path).expect(1)
    two_causes.analyze(*AS, "--baseline", path).expect(0)
    assert os.stat(path).st_mode & 0o777 == 0o644


@pytest.mark.parametrize(("job", "status"), [("true", 3), ("false", 4)])
def test_a_partial_run_leaves_the_baseline_alone(checkout, baseline, tmp_path, job, status):
    path = Path(shutil.copy(baseline, tmp_path))
    result = checkout.run("--write-baseline", path, job=Command([job])).expect(status)
    assert "was not written" in result.stderr
    assert path.read_text() == baseline.read_text()
    result = checkout.run("--baseline", path, job=Command([job])).expect(status)
    assert "not seen in this partial run" in " ".join(result.stderr.split())


def test_a_process_that_stopped_early_is_remembered(checkouts, checkout, tmp_path):
    def edit(text):
        return "#include <unistd.h>\n" + text.replace("MPI_Finalize();", "_exit(0);")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_MCA_orte_allowed_exit_without_sync", "1")
        stopped = checkouts.record(edit=edit)
    path = tmp_path / "short.json"
    assert "may be short" in stopped.analyze("--write-baseline", path).expect(0).stderr
    assert "did not reach the end" in " ".join(checkout.report("--baseline", path)["notes"])
    assert outcomes(stopped.junit(*AS)) == ["Passed", "Skipped", "Failure"]


def test_version_1_is_still_read_and_its_fingerprints_stay(checkout, tmp_path):
    windows = tmp_path / "windows.json"
    windows.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    (entry,) = json.loads(SAMPLE.read_text())["findings"]
    for path in (SAMPLE, windows):
        (finding,) = checkout.report(*AS, "--baseline", path).findings
        assert (finding["baseline"], finding["fingerprint"]) == ("known", entry["fingerprint"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "No such file"),
        ('{"pinwatch_baseline": 3, "other": []}', "version 3"),
        ('{"schema": 1, "findings": []}', "--write-baseline"),
        ('{"pinwatch_baseline": 1,\n<<<<<<< HEAD\n', "line 2"),
    ],
)
def test_a_bad_baseline_is_refused(checkout, tmp_path, text, problem):
    path = tmp_path / "bad.json"
    if text:
        path.write_text(text)
    error = checkout.analyze("--baseline", path).expect(2).stderr
    assert str(path) in error
    assert problem in error
