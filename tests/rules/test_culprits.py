"""Findings name the right caller, library and pattern. See docs/findings.md."""

import json
from functools import cache

import pytest

from harness import extras
from harness.mpi import mpi4py_command
from harness.paths import GATE_SAMPLES, ROOT
from harness.process import Command
from harness.report import line_of
from harness.source import marked

PROGRAMS = ROOT / "tests/programs/culprits"
WRAPPERS = PROGRAMS / "wrappers.c"


@pytest.fixture(scope="module")
def record(pinwatch, openmpi):
    def recorded(program):
        return pinwatch.record(openmpi.launch(program, ranks=1).with_env({"OMPI_MCA_pml": "ob1"}))

    return recorded


@pytest.fixture(scope="module")
def wrappers(record, builder, openmpi):
    program = builder.program(WRAPPERS, mpi=openmpi)
    return cache(lambda *functions: record(Command([program, *functions])))


def text_of(recording, *options):
    return " ".join(recording.analyze(*options).expect(0, 1).stdout.split())


def states(report):
    return {it["called_from"][0]["function"]: it["baseline"] for it in report.findings}


def test_a_new_bug_behind_the_same_wrappers_fails_the_baseline(wrappers, tmp_path):
    baseline = tmp_path / "baseline.json"
    wrappers("checkpoint").analyze("--write-baseline", baseline).expect(0)
    assert baseline.read_text() == (GATE_SAMPLES / "baseline-2.json").read_text()
    report = wrappers("smooth", "checkpoint").report("--baseline", baseline)
    assert (states(report), report.status) == ({"checkpoint": "known", "smooth": "new"}, 1)
    assert len({it["fingerprint"] for it in report.findings}) == 2


def test_a_cured_bug_excuses_no_other_behind_the_same_wrappers(wrappers):
    report = wrappers("smooth").report("--baseline", GATE_SAMPLES / "baseline-2.json")
    assert (states(report), len(report["gate"]["absent"])) == ({"smooth": "new"}, 1)


def test_a_version_1_baseline_accepts_every_caller_and_says_so(wrappers):
    sample = GATE_SAMPLES / "baseline-1-wrappers.json"
    report = wrappers("smooth", "checkpoint").report("--baseline", sample)
    assert (states(report), report.status) == ({"checkpoint": "known", "smooth": "known"}, 0)
    assert "write the baseline again" in " ".join(report["notes"])
    (entry,) = json.loads(sample.read_text())["findings"]
    assert entry["fingerprint"] in {it["fingerprint"] for it in report.findings}


def test_a_repeat_through_a_wrapper_cites_its_own_caller(wrappers):
    (finding,) = wrappers("smooth").report().findings
    lines = [marked(WRAPPERS, "smooth post"), marked(WRAPPERS, "smooth drop")]
    assert [line_of(it) for it in finding["called_from"]] == lines
    assert "innocent" not in json.dumps(finding)


def test_sarif_names_the_callers(wrappers):
    sarif = json.loads(wrappers("smooth").analyze("--format", "sarif").stdout)
    (result,) = sarif["runs"][0]["results"]
    assert "Called from: smooth at wrappers.c" in result["message"]["text"]


def test_a_free_has_the_size_that_was_asked_for(wrappers):
    release = wrappers("smooth").report().findings[0].event("release")
    assert release["length"] == 512
    assert "the 512-byte block" in release["label"]


def test_a_bug_in_a_helper_is_one_cause_whoever_calls_it(wrappers):
    recording = wrappers("many_checkpoints", "descend")
    (finding,) = recording.report("--baseline", GATE_SAMPLES / "baseline-2.json").findings
    assert (finding["count"], finding["baseline"]) == (16 + 63, "known")
    assert {it["function"] for it in finding["other_callers"]} == {"descend", "from_many_lines"}
    assert "also called from: descend at wrappers.c" in text_of(recording)


def test_findings_that_differ_only_in_their_callers_do_not_flood_the_text(wrappers):
    recording, title = wrappers("many_forgotten"), "[unfinished-request]"
    assert len(recording.report().findings) == 7
    assert text_of(recording).count(title) == 2
    assert "and 5 more unfinished-request findings at the same lines" in text_of(recording)
    assert text_of(recording, "--stacks").count(title) == 7


@pytest.mark.parametrize(
    ("function", "status"), [("first_user", 1), ("second_user", 1), ("*_user", 0)]
)
def test_a_suppression_must_cover_each_use_behind_a_wrapper(wrappers, tmp_path, function, status):
    config = tmp_path / "pinwatch.toml"
    config.write_text(f'[[suppress]]\nfunction = "{function}"\nreason = "known"')
    assert len(wrappers("two_users").report().findings) == 1
    wrappers("two_users").analyze("--config", config).expect(status)


def test_findings_of_one_free_refer_to_each_other(wrappers):
    recording = wrappers("two_sends", "checkpoint")
    first, second, other = recording.report().findings
    assert [it["fingerprint"] for it in first["related"]] == [second["fingerprint"]]
    assert [it["fingerprint"] for it in second["related"]] == [first["fingerprint"]]
    assert other["related"] == []
    assert "same cause as: the freed-in-flight finding about the same free" in text_of(recording)


def test_stacks_are_printed_whole_by_analyze_and_merge(pinwatch, wrappers, tmp_path):
    recording = wrappers("smooth")
    assert "#2 main at wrappers.c" not in text_of(recording)
    whole = recording.analyze("--stacks").expect(1).stdout
    assert whole.count("#2 main at wrappers.c") == 2
    recording.analyze("--parts", tmp_path / "parts").expect(0)
    assert pinwatch("merge", tmp_path / "parts", "--stacks").expect(1).stdout == whole


@pytest.mark.parametrize("debug", ["-g0", "-g"])
def test_a_library_is_blamed_only_for_what_it_did_within_one_call(record, builder, openmpi, debug):
    library = builder.library(PROGRAMS / "solver.c", mpi=openmpi, flags=[debug])
    program = Command([builder.program(PROGRAMS / "solver_user.c", mpi=openmpi, flags=[library])])
    (bug,) = record(program).report().findings
    assert bug["library"] == "solver.so"
    assert bug["fault"].startswith("The bug is in solver.so, in solver_solve.")
    (misuse,) = record(program.with_arguments("misuse")).report().findings
    assert misuse["library"] == "solver.so"
    assert "called in the wrong order" in misuse["fault"]


def assert_patterns(report, source, expected):
    freed = [it for it in report.findings if it["rule"] == "freed-in-flight"]
    found = {it.event("release").line: it["pattern"] for it in freed}
    assert found == {marked(source, mark): pattern for mark, pattern in expected.items()}
    assert {it["library"] for it in freed} == {None}
    return freed[0]


@pytest.mark.parametrize("level", ["-O0", pytest.param("-O2", marks=pytest.mark.full)])
def test_a_vector_that_grew(record, builder, openmpi, level):
    source = PROGRAMS / "vectors.cpp"
    report = record(Command([builder.program(source, mpi=openmpi, flags=[level])])).report()
    expected = {"push_back": "vector-growth", "resize": "vector-growth", "shrink": None}
    finding = assert_patterns(report, source, expected)
    assert finding["message"].startswith("a std::vector grew")
    assert "reserve()" in finding["fixes"][0]


def test_a_fortran_temporary(record, builder, openmpi):
    source = PROGRAMS / "sections.f90"
    report = record(Command([builder.program(source, mpi=openmpi, flags=["-O0"])])).report()
    expected = {"section": "fortran-temporary", "wrapped": "fortran-temporary", "deallocate": None}
    finding = assert_patterns(report, source, expected)
    assert finding["message"].startswith("Fortran passed a temporary copy of an array section:")
    assert "MPI_Type_vector" in finding["fixes"][0]


@pytest.mark.full
def test_a_numpy_temporary(record, openmpi, tmp_path):
    extras.install("mpi4py")
    source = PROGRAMS / "arrays.py"
    settings = mpi4py_command(openmpi, source, tmp_path).env
    report = record(Command([ROOT / "target/mpi4py/venv/bin/python", source], settings)).report()
    finding = assert_patterns(
        report, source, {"temporary": "numpy-temporary", "named": "numpy-array"}
    )
    assert finding["message"].startswith("a temporary NumPy array")
    assert [it["rule"] for it in finding["related"]] == ["unfinished-request"]
