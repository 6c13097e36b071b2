"""One analysis writes several formats."""

import json

import pytest

from harness import gate
from harness.gate import AS, outcomes
from harness.process import Command, run


def assert_has_both(directory):
    assert len(gate.sarif_run((directory / "a").read_text())["results"]) == 1
    assert outcomes(gate.junit_cases((directory / "b").read_text())) == ["Passed", "Failure"]


@pytest.mark.parametrize(
    ("options", "is_printed"),
    [
        ("--format sarif --output a --format junit --output b", False),
        ("--output a --format sarif --output b --format junit", False),
        ("--format sarif --format junit --output a --output b", False),
        ("--format SARIF=a --format junit --output b", False),
        ("--format text --format sarif --output a --format=junit=b", True),
        ("--format sarif=a --format junit=b --format text=-", True),
    ],
)
def test_formats_pair_with_their_files(checkout, tmp_path, options, is_printed):
    result = checkout.analyze(*AS, *options.split(), cwd=tmp_path).expect(1)
    assert_has_both(tmp_path)
    if is_printed:
        assert (result.stdout.startswith("likely["), result.stderr) == (True, "")
    else:
        assert (result.stdout, result.stderr.startswith("pinwatch: 1 finding")) == ("", True)


def test_run_and_merge_write_several_too(pinwatch, checkout, tmp_path):
    files = (f"--format=sarif={tmp_path}/a", f"--format=junit={tmp_path}/b")
    assert "likely[" in checkout.run(*AS, *files, "--format=text").expect(1).stderr
    assert_has_both(tmp_path)

    merged = tmp_path / "merged"
    merged.mkdir()
    checkout.analyze(*AS, "--parts", "parts", cwd=merged).expect(0)
    pinwatch("merge", "parts", "--format=sarif=a", "--format=junit=b", cwd=merged).expect(1)
    assert_has_both(merged)
    (finding,) = json.loads(pinwatch("merge", "parts", "--format=json", cwd=merged).stdout)[
        "findings"
    ]
    assert finding["fingerprint"] == checkout.report().findings[0]["fingerprint"]
    assert "--parts" in checkout.analyze("--parts=parts", "--baseline=b").expect(2).stderr


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--format sarif --format junit", "only one format"),
        ("--format json --output a --output b", "--output b needs a --format"),
        ("--format sarf=a", "sarif"),
        ("--format sarif=", "lacks its file"),
        ("--format sarif=a,junit=b", "repeat --format"),
        ("--format sarif=a --format junit=./a", "two uses"),
        ("--format sarif=pinwatch.toml", "two uses"),
        ("--format json=a --write-baseline a", "two uses"),
        ("--format sarif=missing/a", "no directory missing"),
        ("--format sarif=.", "is a directory"),
        ("--format sarif=/proc/a", "cannot write /proc/a"),
        ("--write-baseline missing/a", "no directory missing"),
        ("--baseline missing", "baseline missing"),
        ("--source-root missing", "no directory missing"),
    ],
)
def test_a_mistake_is_found_before_the_job_runs(pinwatch, tmp_path, options, problem):
    (tmp_path / "pinwatch.toml").write_text("version = 1\n")
    job = pinwatch.wrap(Command(["touch", "ran"]), "run", *options.split())
    assert problem in run(job, cwd=tmp_path).expect(2).stderr
    assert {it.name: it.read_text() for it in tmp_path.iterdir()} == {
        "pinwatch.toml": "version = 1\n"
    }


def test_a_full_disk_loses_only_its_own_file(checkout, tmp_path):
    options = ("--format=sarif=a", "--format=json=/dev/full", "--format=junit=b")
    result = checkout.analyze(*AS, *options, cwd=tmp_path).expect(2)
    assert_has_both(tmp_path)
    assert "cannot write /dev/full: No space left" in result.stderr
    assert result.stdout.startswith("likely[")
