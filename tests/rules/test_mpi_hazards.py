"""Faulty MPI programs are found at their lines, and correct ones are silent."""

from dataclasses import dataclass
from functools import cache

import pytest

from harness.hazards import HAZARDS, VERIFY, Fault, Program, lines_of, outcomes
from harness.on_hazard import WARN, warned_rules
from harness.process import run

WRONG, HARMLESS, LATENT = Fault(), Fault("ok"), Fault("ok", "latent")
NO_ALLOCATION = {"allocation": None}
POSTED = Fault(marks={"send": "post"})


@dataclass(frozen=True, eq=False)
class Hazard:
    rule: str
    roles: tuple[str, ...]
    program: Program
    faults: dict[str, Fault]

    @property
    def settings(self):
        return VERIFY if self.rule in ("modified-in-flight", "corrupt-message") else {}

    def story(self, case):
        marks = {role: f"{case} {role}" for role in self.roles} | dict(self.faults[case].marks)
        return {role: self.program.line(mark) for role, mark in marks.items() if mark}


def freed(source, **faults):
    return Hazard("freed-in-flight", ("transfer", "release"), Program(HAZARDS / source), faults)


FREED = freed(
    "freed.c",
    **dict.fromkeys(
        ("every_size", "tiny_receive", "inside_block", "grown", "shrunk", "unmapped"), WRONG
    ),
    second_part=WRONG,
    window_memory=LATENT,
)
TEMPORARY = freed("freed_temporary.f90", section=Fault(marks={"release": "section transfer"}))
FRAMES = Hazard(
    "freed-in-flight",
    ("transfer",),
    Program(HAZARDS / "frames.c"),
    {
        **dict.fromkeys(("array", "scalar", "same_depth", "variable_length"), WRONG),
        "origin": HARMLESS,
    },
)
FORTRAN_FRAMES = Hazard(
    "freed-in-flight",
    ("transfer",),
    Program(HAZARDS / "frames.f90"),
    {"local": WRONG, "expression": HARMLESS},
)
LENT = Hazard(
    "freed-in-flight",
    ("transfer",),
    Program(HAZARDS / "lent.c"),
    {"freed_request": WRONG, **dict.fromkeys(("counts", "datatypes", "displacements"), HARMLESS)},
)
MODIFIED = Hazard(
    "modified-in-flight",
    ("transfer", "completion"),
    Program(HAZARDS / "modified.c"),
    {
        **dict.fromkeys(("refill", "cleared"), WRONG),
        **dict.fromkeys(("small", "persistent", "strided", "put", "get"), HARMLESS),
    },
)
CORRUPTED = Hazard(
    "corrupt-message",
    ("send", "receive"),
    Program(HAZARDS / "corrupted.c", HAZARDS / "saboteur.c"),
    {
        **dict.fromkeys(("wildcards", "short_message", "split", "inter", "to_self"), POSTED),
        **dict.fromkeys(("permuted", "persistent", "probed", "replace", "threads"), POSTED),
        **dict.fromkeys(("swapped", "restarted"), WRONG),
    },
)
ALL = [
    FREED,
    freed("freed_rows.c", last_row=WRONG, after_header=WRONG, other_arena=WRONG),
    freed("freed_objects.cpp", dying_vector=WRONG, growing_vector=WRONG, deleted=WRONG),
    TEMPORARY,
    Hazard(
        "overlapping-buffers",
        ("transfer", "use"),
        Program(HAZARDS / "overlapping.c"),
        {
            **dict.fromkeys(("shift", "one_word", "corner", "one_sided"), WRONG),
            "spare_room": LATENT,
            "short_stride": Fault(marks={"use": None}),
            "one_call": Fault("ok", marks={"transfer": "one_call use"}),
        },
    ),
    Hazard(
        "unfinished-request",
        ("transfer",),
        Program(HAZARDS / "unfinished.c"),
        {
            "overwritten": WRONG,
            **dict.fromkeys(("miscount", "small_send", "collective"), HARMLESS),
            **dict.fromkeys(("barrier", "empty_message", "duplicate"), HARMLESS),
        },
    ),
    FRAMES,
    FORTRAN_FRAMES,
    LENT,
    Hazard(
        "freed-in-flight",
        ("transfer", "release", "use"),
        Program(HAZARDS / "freed_window.c"),
        {
            **dict.fromkeys(("fenced", "locked"), WRONG),
            **dict.fromkeys(("afterwards", "other_part"), Fault("ok", "latent", {"use": None})),
        },
    ),
    Hazard(
        "use-after-release",
        ("transfer", "release", "use"),
        Program(HAZARDS / "persistent.cpp"),
        {
            "moved": Fault(marks={"use": "start"}),
            "taken_over": Fault(level="likely", marks={"use": "start"}),
        },
    ),
    Hazard(
        "out-of-bounds",
        ("allocation", "use"),
        Program(HAZARDS / "overrun.c"),
        {
            **dict.fromkeys(("tiny", "from_inside", "before_init"), Fault(marks=NO_ALLOCATION)),
            "large": WRONG,
            "column": Fault("ok", marks=NO_ALLOCATION),
            **dict.fromkeys(
                ("short_message", "short_column"), Fault("ok", "latent", NO_ALLOCATION)
            ),
        },
    ),
    MODIFIED,
    CORRUPTED,
]

each_hazard = pytest.mark.parametrize("hazard", ALL, ids=lambda it: it.program.source.name)
with_and_without_verify = pytest.mark.parametrize("settings", [{}, VERIFY], ids=["plain", "verify"])


@pytest.fixture(scope="module")
def faulty(pinwatch, builder, mpi):
    """Gives a hazard's job and report, from one run."""

    @cache
    def record(hazard):
        job = hazard.program.job(builder, mpi, "faulty").with_env(hazard.settings | WARN)
        recording = pinwatch.record(job)
        return recording.job, recording.report()

    return record


def finding_of(report, hazard, case):
    findings = [it for it in report.findings if it["rule"] == hazard.rule]
    stories = [lines_of(finding, hazard.roles) for finding in findings]
    assert stories.count(hazard.story(case)) == 1, f"{case} is not among {stories}"
    return findings[stories.index(hazard.story(case))]


@each_hazard
def test_the_damage_is_the_same_with_and_without_pinwatch(builder, mpi, faulty, hazard):
    expected = {case: fault.outcome for case, fault in hazard.faults.items()}
    assert outcomes(run(hazard.program.job(builder, mpi, "faulty"))) == expected
    assert outcomes(faulty(hazard)[0]) == expected


@each_hazard
def test_each_fault_is_one_finding_at_its_lines(faulty, hazard):
    _, report = faulty(hazard)
    for case, fault in hazard.faults.items():
        assert finding_of(report, hazard, case)["level"] == fault.level, case
    # The large refilled buffer really arrives wrong, and so does the cleared one.
    consequences = ["corrupt-message"] * 2 if hazard is MODIFIED else []
    rules = [finding["rule"] for finding in report.findings]
    assert sorted(rules) == sorted([hazard.rule] * len(hazard.faults) + consequences)
    assert (report["incomplete"], report.status) == ([], 1)


@each_hazard
def test_each_fault_that_one_process_can_tell_is_warned_of_once(faulty, hazard):
    sure = [fault for fault in hazard.faults.values() if fault.level != "latent"]
    needs_more = hazard.rule in ("unfinished-request", "corrupt-message")
    needs_peers = hazard.program.source.name == "freed_window.c"
    expected = [] if needs_more or needs_peers else [hazard.rule] * len(sure)
    assert warned_rules(faulty(hazard)[0]) == expected


def twins():
    """Each hazard without and with `--verify`. For some, the second is left to the full run."""
    later = ("frames", "lent", "freed_window", "persistent", "overrun")
    for hazard in ALL:
        source = hazard.program.source
        marks = [pytest.mark.full] if source.stem in later else []
        yield pytest.param(hazard, {}, id=f"plain-{source.name}")
        yield pytest.param(hazard, VERIFY, id=f"verify-{source.name}", marks=marks)


@pytest.mark.parametrize(("hazard", "settings"), list(twins()))
def test_the_corrected_twins_are_silent(pinwatch, builder, mpi, hazard, settings):
    job = hazard.program.job(builder, mpi, "corrected").with_env(settings | WARN)
    recording = pinwatch.record(job)
    assert warned_rules(recording.job) == []
    assert outcomes(recording.job) == dict.fromkeys(hazard.faults, "ok")
    recording.report().assert_silent()


@pytest.mark.parametrize("patterns", ["requests", "arguments", "memory", "stacks", "heap"])
@with_and_without_verify
def test_correct_patterns_are_silent(pinwatch, builder, mpi, patterns, settings):
    program = Program(HAZARDS / f"correct_{patterns}.c")
    recording = pinwatch.record(program.job(builder, mpi, "corrected").with_env(settings | WARN))
    assert warned_rules(recording.job) == []
    assert set(outcomes(recording.job).values()) == {"ok"}
    recording.report().assert_silent()
    assert bool(recording.events("message")) == bool(settings)


def test_a_freed_block_of_every_size_is_counted(faulty):
    sizes_from_8_bytes_to_64_mib = 24
    finding = finding_of(faulty(FREED)[1], FREED, "every_size")
    assert (finding["count"], finding["ranks"]) == (sizes_from_8_bytes_to_64_mib, [0])


def test_a_fortran_temporary_gets_its_own_advice(faulty):
    finding = finding_of(faulty(TEMPORARY)[1], TEMPORARY, "section")
    assert "array section" in " ".join(finding["fixes"])


def test_a_dead_frame_is_told_from_a_free(faulty):
    assert all("on the stack" in it["message"] for it in faulty(FRAMES)[1].findings)
    assert all("SAVE" in it["fixes"][-1] for it in faulty(FORTRAN_FRAMES)[1].findings)


@pytest.mark.parametrize("case", ["counts", "datatypes", "displacements"])
def test_the_array_of_a_collective_is_named(faulty, case):
    assert f"array of {case}" in finding_of(faulty(LENT)[1], LENT, case)["message"]


def test_a_freed_request_is_a_step_of_the_story(faulty):
    finding = finding_of(faulty(LENT)[1], LENT, "freed_request")
    assert finding.roles == ["allocation", "transfer", "abandonment", "release"]
    assert finding.event("release").line == LENT.program.line("freed_request release")


def test_only_the_damaged_messages_are_counted(faulty):
    assert {finding["count"] for finding in faulty(CORRUPTED)[1].findings} == {1}
