"""pinwatch.toml."""

from pathlib import Path

import pytest

from harness import gate
from harness.gate import AS, FUNCTION, outcomes, place_of
from harness.process import Command

SAMPLE = (Path(__file__).parent / "samples/pinwatch-1.toml").read_text()
SUPPRESS_ALL = '[[suppress]]\nrule = "*"\nreason = "not ours"\n'


def suppression(keys):
    return f'[[suppress]]\n{keys}\nreason = "not ours"\n'


@pytest.mark.parametrize(
    ("keys", "matches"),
    [
        ('rule = "stale-registration"', True),
        ('rule = "wrong-release"', False),
        (f'function = "{FUNCTION}"', True),
        ('function = "{other,transferred_*}"', True),
        ('function = "restage"', False),
        ('function = "operator[]"', False),
        ('file = "staging.c"', True),
        ('file = "./src/"', True),
        ('file = "/src/**"', True),
        ('file = "ROOT/src/*.c"', True),
        ('file = "/*.c"', False),
        ('file = "checkout*"', False),
        ('library = "stag*"', True),
        ('library = "libhdf5"', False),
        ('function = "restage_*"\nfile = "other.c"', False),
        ('function = "restage_*"\nrule = "wrong-release"', False),
    ],
)
def test_what_a_suppression_matches(checkout, config, keys, matches):
    report = checkout.report(*AS, config(suppression(keys.replace("ROOT", str(checkout.root)))))
    unused = report["gate"]["unused_suppressions"]
    counts = (len(report["suppressed"]), len(report.findings), len(unused), report.status)
    assert counts == ((1, 0, 0, 0) if matches else (0, 1, 1, 1))


def test_to_excuse_one_use_is_not_to_excuse_the_others(checkouts, config):
    checkout = checkouts.record("-DCURED", "-DTWO_USES")
    assert [len(it["other_uses"]) for it in checkout.report().findings] == [1]
    for uses, status in (("send_up", 1), ("send_down", 1), ("send_*", 0)):
        checkout.analyze(*AS, config(suppression(f'function = "{uses}"'))).expect(status)


def test_every_format_tells_of_suppressed_findings_and_unused_suppressions(checkout, config):
    option = config(SUPPRESS_ALL + suppression('function = "gone"'))
    text = " ".join(checkout.analyze(*AS, option).expect(0).stdout.split())
    assert "no findings, 1 suppressed" in text
    assert "gate.toml:4: function gone (not ours)" in text
    (suppressed,) = checkout.report(*AS, option)["suppressed"]
    assert (suppressed["suppression"]["line"], suppressed["fails_gate"]) == (1, False)
    sarif = checkout.sarif(*AS, option)
    assert sarif["results"][0]["suppressions"][0]["justification"] == "not ours"
    assert "gate.toml:4" in str(sarif["invocations"])
    cases = checkout.junit(*AS, option)
    assert outcomes(cases) == ["Passed", "Skipped"]
    assert "not ours" in cases[1].result[0].message
    wrapped = config(SUPPRESS_ALL.replace('"not ours"', '"""\r\n  not\r\n  ours"""'))
    assert checkout.report(wrapped)["suppressed"][0]["suppression"]["reason"] == "not ours"


@pytest.mark.parametrize(
    ("text", "options", "status"),
    [
        ('fail-on = "latent"', (), 1),
        ('[fail-on]\ndefault = "latent"', ("--fail-on=likely",), 0),
        ('[fail-on]\nstale-registration = "latent"', ("--fail-on=confirmed",), 1),
        ('[fail-on]\nstale-registration = "latent"', ("--fail-on=never",), 0),
        ('[fail-on]\nstale-registration = "never"', AS, 0),
        ('[fail-on]\nwrong-release = "never"', AS, 1),
    ],
)
def test_levels(checkout, config, text, options, status):
    checkout.analyze(config(text), *options).expect(status)


def test_the_budget_is_exact(checkout, config):
    peak = checkout.report()["processes"][0]["peak_pinned_bytes"]
    assert peak == 8 << 20
    within = checkout.analyze(config('budget.peak-pinned = "8 MiB"')).expect(0)
    assert "at most 8 MiB, of a budget of 8 MiB" in within.stdout
    checkout.analyze(config(f"budget.peak-pinned = {peak - 1}")).expect(1)


def test_nothing_excuses_the_budget_and_every_format_shows_it(checkout, config, tmp_path):
    option = config(f'budget.peak-pinned = "1M"\nfail-on.pinned-growth = "never"\n{SUPPRESS_ALL}')
    formats = ("text", "json", "sarif", "junit", "html", "perfetto")
    files = [f"--format={name}={tmp_path / name}" for name in formats]
    checkout.analyze(option, "--write-baseline", tmp_path / "baseline", *files).expect(1)
    for name in formats:
        assert b"over the budget of 1 MiB" in (tmp_path / name).read_bytes()
    assert outcomes(checkout.junit(option)) == ["Passed", "Failure", "Skipped"]
    result = checkout.sarif(option, cwd=tmp_path)["results"][0]
    assert place_of(result["locations"][0]) == ("gate.toml", 1)
    checkout.analyze(option, "--baseline", tmp_path / "baseline").expect(1)


def test_the_nearest_file_up_to_the_root_is_read(checkout, tmp_path):
    root, inner = tmp_path / "repository", tmp_path / "repository/build/tests"
    inner.mkdir(parents=True)
    (root / ".git").write_text("gitdir: a worktree has a file here\n")

    def found(*options, cwd=inner):
        return checkout.report(*options, cwd=cwd)["gate"]["config"]

    (tmp_path / "pinwatch.toml").write_text(SUPPRESS_ALL)
    assert found() is None
    for directory in (root, inner.parent):
        (directory / "pinwatch.toml").write_text(SUPPRESS_ALL)
        assert found() == str(directory / "pinwatch.toml")
    assert found("--source-root", root, cwd=checkout.root) == str(root / "pinwatch.toml")
    assert "configuration is pinwatch.toml" in checkout.analyze(*AS, cwd=root).expect(0).stdout
    checkout.analyze(*AS, "--config=/dev/null", cwd=root).expect(1)


@pytest.mark.parametrize(
    "text",
    [SAMPLE, "\ufeff" + SAMPLE.replace("\n", "\r\n"), SAMPLE.upper(), SAMPLE.replace("-", "_")],
    ids=["plain", "windows", "upper-case", "underscores"],
)
def test_version_1_reads_the_same_however_it_was_saved(checkout, config, text):
    report = checkout.report(config(text))
    assert report.verdicts == {("pinned-growth", "confirmed")}
    assert report.findings[0]["message"].endswith("1.5 MiB")
    assert [it["suppression"]["line"] for it in report["suppressed"]] == [10]
    assert [it["line"] for it in report["gate"]["unused_suppressions"]] == [17]
    levels = text[: text.lower().index("[budget]")]
    checkout.analyze(config(levels)).expect(1)


def test_the_manual_has_a_valid_example(checkout, config):
    report = checkout.report(config(gate.recipe("pinwatch.toml")))
    assert len(report["gate"]["unused_suppressions"]) == 1


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ('\n[[supress]]\nrule = "*"', 2, "did you mean `suppress`?"),
        ('[[suppress]]\r\nreason = "x"\r\nfuntion = "f"', 3, "did you mean `function`?"),
        (suppression('rule = "stale-registation"'), 2, "did you mean `stale-registration`?"),
        ('[fail-on]\npinned-grwth = "never"', 2, "did you mean `pinned-growth`?"),
        ('[fail-on]\ndefault = "off"', 2, "confirmed, likely, latent, never"),
        ('[fail-on]\ndefault = "never"\nDEFAULT = "latent"', 3, "on line 2 too"),
        ('[budget]\npeak-pinned = "1,5 GiB"', 2, "takes a size"),
        ("[budget]\npeak-pinned = 2 GiB", 2, "peak-pinned = 2 GiB"),
        ('budget = "2 GiB"', 1, "write [budget]"),
        (f'{SUPPRESS_ALL}[[suppress]]\nrule = "*"', 4, "needs a `reason`"),
        ('[[suppress]]\nrule = "*"\nreason = " "', 3, "not empty"),
        (suppression(""), 1, "needs a `rule`"),
        (suppression('file = "[a"'), 2, "no glob"),
        ('fail-on\u00a0= "likely"', 1, "column 8 has a no-break space, U+00A0"),
        ('[[suppress]]\n\u00a0\u00a0rule = "*"', 2, "column 1 has a no-break space"),
        ('fail-on = "lik\u200bely"', 1, "an invisible character, U+200B"),
        ("newer-key = 1\nversion = 2", 2, "upgrade"),
    ],
)
def test_a_mistake_gets_its_line_before_the_job_runs(checkout, config, text, line, problem):
    result = checkout.run(config(text), job=Command(["echo", "ran"])).expect(2)
    assert f"gate.toml:{line}: " in result.stderr
    assert problem in result.stderr
    assert result.stdout == ""


def test_a_file_that_is_no_configuration_is_refused(checkout, config):
    assert "line 2 is not UTF-8" in checkout.analyze(config(b"\n# caf\xe9")).expect(2).stderr
    assert "larger than" in checkout.analyze("--config=/dev/zero").expect(2).stderr
    assert "absent.toml" in checkout.analyze("--config=absent.toml").expect(2).stderr
