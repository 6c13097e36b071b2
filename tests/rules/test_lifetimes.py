"""Dead frames, freed requests and heap bounds: in other languages and builds, and at their limits.

test_mpi_hazards.py has the plain cases, with their damage.
"""

import pytest

from harness.hazards import HAZARDS, Program, outcomes
from harness.mpi import mpi4py_command
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.source import marked

LANGUAGES = MPI_PROGRAMS / "languages"
FAULTS = {
    "freed request": ("freed-in-flight", "transfer"),
    "persistent": ("use-after-release", "release"),
    "overrun": ("out-of-bounds", "use"),
    "access": ("freed-in-flight", "use"),
    "barrier": ("unfinished-request", "transfer"),
}
# mpi4py keeps a collective's arrays itself.
FORTRAN_FAULTS = FAULTS | {"counts": ("freed-in-flight", "transfer")}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize("language", ["python", full("USE_MPI"), full("USE_MPI_F08")])
def test_each_fault_is_found_in_other_languages(pinwatch, builder, mpi, tmp_path, language):
    if language == "python":
        source, faults = LANGUAGES / "lifetimes.py", FAULTS
        program = mpi4py_command(mpi, source, tmp_path)
    else:
        source, faults = LANGUAGES / "lifetimes.F90", FORTRAN_FAULTS
        flags = [f"-D{language}", "-ffree-line-length-none"]
        program = Command([builder.program(source, mpi=mpi, flags=flags)])

    def report(variant):
        return pinwatch.record(mpi.launch(program.with_arguments(variant))).report()

    findings = report("faulty").findings
    for mark, (rule, role) in faults.items():
        alike = [it for it in findings if it["rule"] == rule and role in it.roles]
        found = [it["level"] for it in alike if it.event(role).line == marked(source, mark)]
        assert found == ["confirmed"], mark
    assert len(findings) == len(faults)
    report("corrected").assert_silent()


def run_built_with(pinwatch, builder, mpi, source, flags, variant):
    program = builder.program(HAZARDS / source, mpi=mpi, flags=flags)
    return pinwatch.record(mpi.launch(Command([program, variant])))


@pytest.mark.parametrize("level", [full("-O0"), "-O2"])
def test_frames_are_judged_at_any_optimisation(pinwatch, builder, openmpi, level):
    faulty = run_built_with(pinwatch, builder, openmpi, "frames.c", [level], "faulty")
    assert len(faulty.report().findings) == len(outcomes(faulty.job))
    correct = run_built_with(pinwatch, builder, openmpi, "correct_stacks.c", [level], "corrected")
    assert set(outcomes(correct.job).values()) == {"ok"}
    correct.report().assert_silent()


def test_code_without_unwind_tables_is_a_listed_gap(pinwatch, builder, openmpi):
    flags = ["-O2", "-fno-asynchronous-unwind-tables"]
    recording = run_built_with(pinwatch, builder, openmpi, "correct_stacks.c", flags, "corrected")
    recording.report().assert_silent()
    assert "could not be unwound" in " ".join(recording.analyze().stdout.split())


def test_a_heap_block_of_any_size_is_checked_to_the_byte(pinwatch, builder, openmpi):
    program = Command([builder.program(HAZARDS / "heap_sizes.c", mpi=openmpi)])
    exact, over = (
        pinwatch.record(openmpi.launch(program.with_arguments(it), ranks=1)) for it in "01"
    )
    exact.report().assert_silent()
    findings = over.report().findings
    assert {(it["rule"], it["level"]) for it in findings} == {("out-of-bounds", "confirmed")}
    assert sum(it["count"] for it in findings) == int(over.job.stdout)


def test_a_small_free_among_countless_parts_is_a_gap(pinwatch, builder, openmpi):
    program = Program(HAZARDS / "countless_parts.c")
    reports = {}
    for variant in ("faulty", "corrected"):
        reports[variant] = pinwatch.record(program.job(builder, openmpi, variant)).report()
    assert any("too many parts" in reason for reason in reports["faulty"]["incomplete"])
    reports["corrected"].assert_silent()


def test_each_limit_is_a_listed_gap(pinwatch, builder, openmpi):
    recording = pinwatch.record(Program(HAZARDS / "limits.c").job(builder, openmpi, "corrected"))
    assert set(outcomes(recording.job).values()) == {"ok"}
    recording.report().assert_silent()
    text = " ".join(recording.analyze().stdout.split())
    for gap in ("could not be unwound", "too many heap blocks", "many active requests were freed"):
        assert gap in text
