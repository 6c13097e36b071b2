"""What a code host reads. Every SARIF document here is checked against the schema."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import jsonschema  # type: ignore[import-untyped]
import pytest

from harness import gate, stored
from harness.gate import AS, FUNCTION, STAGING, outcomes, place_of
from harness.hosts import HOSTS
from harness.paths import ROOT
from harness.process import Command
from harness.source import marked

RELEASE = ("src/staging.c", marked(STAGING, "release").number)


def test_a_result_has_its_rule_place_story_and_fingerprint(pinwatch, checkout):
    sarif, (finding,) = (
        checkout.sarif(*AS, cwd=checkout.root / "src"),
        checkout.report(*AS).findings,
    )
    (result,) = sarif["results"]
    rules = sarif["tool"]["driver"]["rules"]
    assert rules[result["ruleIndex"]]["id"] == result["ruleId"] == "stale-registration"
    pages = (
        f"# {it['id']}\n\n{it['shortDescription']['text']}\n\n{it['help']['text']}" for it in rules
    )
    assert "\n".join(pages) == pinwatch("explain", "rules").stdout

    assert place_of(result["locations"][0]) == RELEASE
    assert sarif["originalUriBaseIds"]["%SRCROOT%"]["uri"] == f"{checkout.root.as_uri()}/"
    flow = [it["location"] for it in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    told = [(it["message"]["text"], place_of(it)[1]) for it in flow]
    assert told == [(it["label"], it["site"]["line"]) for it in finding["events"]]
    assert list(result["partialFingerprints"].values()) == [finding["fingerprint"]]
    assert all(fix in result["message"]["text"] for fix in finding["fixes"])
    assert (result["level"], sarif["invocations"][0]["executionSuccessful"]) == ("error", True)
    assert checkout.sarif()["results"][0]["level"] == "warning"


def test_the_schema_can_fail(checkout):
    document = json.loads(checkout.analyze("--format=sarif").stdout)
    document["runs"][0]["results"][0]["level"] = "latent"
    with pytest.raises(jsonschema.ValidationError):
        gate.sarif_run(json.dumps(document))


def test_another_root_and_a_file_outside_it(checkout, tmp_path):
    (result,) = checkout.sarif("--source-root=src")["results"]
    assert place_of(result["locations"][0])[0] == "staging.c"
    (result,) = checkout.sarif(cwd=tmp_path)["results"]
    assert place_of(result["locations"][0])[0] == (checkout.root / "src/staging.c").as_uri()


def test_a_fault_in_outside_code_is_shown_at_its_caller(checkouts):
    def edit(text):
        outside = text.replace("void restage", '#line 1 "/opt/theirs/theirs.c"\nvoid restage')
        return outside.replace("int main", '#line 100 "src/staging.c"\nint main')

    (result,) = checkouts.record(edit=edit).sarif()["results"]
    assert place_of(result["locations"][0]) == ("src/staging.c", 104)


def test_a_program_without_lines_still_has_a_place(checkouts):
    checkout = checkouts.record("-g0")
    (result,) = checkout.sarif()["results"]
    assert place_of(result["locations"][0]) == (Path(checkout.job.words[-1]).as_uri(), 1)


def test_a_release_that_no_hook_saw_is_shown_between_its_calls(pinwatch, builder, openmpi):
    program = Command([builder.program(HOSTS / "settings.c", mpi=openmpi)])
    trace = pinwatch.record(openmpi.launch(program, ranks=1))
    (result,) = gate.sarif_run(trace.analyze("--format=sarif", "--source-root", ROOT).stdout)[
        "results"
    ]
    header = "tests/programs/mpi/hosts/hazard.h"
    first, use = ((header, marked(ROOT / header, it).number) for it in ("first use", "use"))
    assert place_of(result["locations"][0]) == use
    flow = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert [place_of(it["location"]) for it in flow if it["kinds"] == ["release"]] == [first, use]


def test_a_trace_from_a_real_gpu_whose_program_is_gone(pinwatch, tmp_path):
    trace = stored.unpack("registered", pinwatch, tmp_path)
    results = gate.sarif_run(trace.analyze("--format=sarif").expect(1).stdout)["results"]
    assert {(it["ruleId"], place_of(it["locations"][0])[1]) for it in results} == {
        ("stale-cuda-registration", 1)
    }


def test_only_what_fails_the_gate_is_a_failure(checkout):
    assert outcomes(checkout.junit()) == ["Passed", "Skipped"]
    assert outcomes(checkout.junit(*AS, "--fail-on=never")) == ["Passed", "Skipped"]
    assert outcomes(checkout.junit("--as=openmpi-4.1")) == ["Passed"]
    cases = checkout.junit(*AS)
    assert outcomes(cases) == ["Passed", "Failure"]
    assert FUNCTION in cases[1].name
    assert "{}:{}".format(*RELEASE) in cases[1].result[0].text


def test_an_incomplete_trace_is_no_pass(pinwatch, checkout, tmp_path):
    trace = pinwatch.trace(shutil.copytree(checkout.root / "trace", tmp_path / "trace"))
    (trace.files()[0].parent / "damaged.pwt").write_text("no trace\n" * 1000)
    cases = gate.junit_cases(trace.analyze("--format=junit").expect(3).stdout)
    assert outcomes(cases) == ["Error", "Skipped"]
    assert "damaged.pwt" in cases[0].result[0].message
    (invocation,) = gate.sarif_run(trace.analyze("--format=sarif").stdout)["invocations"]
    first = invocation["toolExecutionNotifications"][0]
    assert (invocation["executionSuccessful"], first["level"]) == (False, "error")
    assert "damaged.pwt" in first["message"]["text"]


def test_a_failed_job_is_no_pass(checkout, tmp_path):
    job = checkout.job.under("sh", "-c", '"$@"; exit 57', "sh")
    files = (f"--format=sarif={tmp_path}/a", f"--format=junit={tmp_path}/b")
    assert "57" in checkout.run("--as=openmpi-4.1", *files, job=job).expect(4).stderr
    cases = gate.junit_cases((tmp_path / "b").read_text())
    assert (outcomes(cases), "57" in cases[1].result[0].message) == (["Passed", "Error"], True)
    (invocation,) = gate.sarif_run((tmp_path / "a").read_text())["invocations"]
    assert invocation["executionSuccessful"] is False


HOSTILE = "<b>]]>&\"'\x1b[2J\x07\x9b\u202e\uffff[a](b){0}\n%41#?é"
AS_TEXT = "<b>]]>&\"'\\u{1b}[2J\\u{7}\\u{9b}\\u{202e}\\u{ffff}[a](b){0}\\n%41#?é"


def test_hostile_names_stay_text_in_every_format(checkouts, config, tmp_path):
    # No compiler takes such a function's name, so it is put into the binary.
    name = HOSTILE.encode().ljust(len(FUNCTION), b"_")
    checkout = checkouts.record(
        "-Wno-bidi-chars",
        file=f"{HOSTILE}/staging.c",
        edit=lambda text: text.replace("mark: release", HOSTILE.replace("\n", "")),
        patch=lambda binary: binary.replace(FUNCTION.encode(), name),
    )
    formats = ("text", "json", "sarif", "junit")
    unused = config(f'[[suppress]]\nfunction = "gone"\nreason = {json.dumps(HOSTILE)}')
    checkout.analyze(*AS, unused, *(f"--format={it}={tmp_path / it}" for it in formats)).expect(1)
    checkout.analyze(*AS, "--write-baseline", tmp_path / "baseline").expect(0)
    checkout.analyze(*AS, "--baseline", tmp_path / "baseline").expect(0)
    written = {it: (tmp_path / it).read_text() for it in (*formats, "baseline")}
    for text in written.values():
        assert not set(text) & set("\x1b\x07\x9b\u202e\uffff")

    assert f"--> {AS_TEXT}/staging.c:" in written["text"]
    assert f"in {AS_TEXT}" in written["text"]

    (finding,) = json.loads(written["json"])["findings"]
    site = finding["events"][2]["site"]
    assert (site["function"], site["file"]) == (
        name.decode(),
        f"{checkout.root}/{HOSTILE}/staging.c",
    )

    sarif = gate.sarif_run(written["sarif"])
    (location,) = sarif["results"][0]["locations"]
    uri = place_of(location)[0]
    assert (unquote(uri), set(uri) & set('<>#? "')) == (f"{HOSTILE}/staging.c", set())
    assert location["logicalLocations"][0]["fullyQualifiedName"].startswith(AS_TEXT)
    note = sarif["invocations"][0]["toolExecutionNotifications"][-1]["message"]["text"]
    assert "\\[a\\](b){{0}}" in note

    case = gate.junit_cases(written["junit"])[1]
    assert AS_TEXT in case.name
    assert f"--> {AS_TEXT}/staging.c:" in case.result[0].text
