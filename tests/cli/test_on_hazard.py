"""The three actions of --on-hazard. The rules' own tests show which hazards call for them."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import endings
from harness.endings import eventually
from harness.on_hazard import WARN, warned_rules
from harness.paths import MPI_PROGRAMS
from harness.process import output_of, run
from harness.report import Event
from harness.source import marked

SOURCE = MPI_PROGRAMS / "endings/frees_early.c"
RULE = "freed-in-flight"


@pytest.fixture
def job(pinwatch, builder, mpi):
    def job(action, ranks=1):
        program = endings.job(builder, mpi, SOURCE, "", ranks)
        return pinwatch.wrap(program, "record", "--on-hazard", action)

    return job


def test_warn_prints_one_line_for_a_cause_however_many_meet_it(job, builder, mpi, tmp_path):
    result = run(job("warn", ranks=2), cwd=tmp_path).expect(0)
    assert (result.stdout.count("freed"), warned_rules(result)) == (6, [RULE])
    (offset,) = re.findall(r"free at \S+?\+(0x[0-9a-f]+)", result.stderr)
    line = output_of("addr2line", "-e", builder.program(SOURCE, mpi=mpi), offset)
    assert re.search(rf"frees_early.c:{marked(SOURCE, 'free').number}\b", line)


def test_two_bugs_behind_the_same_wrappers_get_a_line_each(pinwatch, builder, mpich):
    recording = pinwatch.record(endings.job(builder, mpich, SOURCE, "two").with_env(WARN))
    assert warned_rules(recording.job) == [RULE, RULE]
    assert len(recording.report().findings) == 2


def test_stop_pauses_before_the_free_until_it_is_told_to_go_on(pinwatch, job, tmp_path):
    with endings.running(job("stop"), tmp_path) as process:
        (pid,) = eventually(lambda: re.findall(r"gdb -p (\d+)", (tmp_path / "stderr").read_text()))
        eventually(lambda: "T (stopped)" in Path(f"/proc/{pid}/status").read_text())
        try:
            assert (tmp_path / "stdout").read_text() == ""
            assert pinwatch.trace(tmp_path / "pinwatch-trace").report().verdicts == {
                (RULE, "confirmed")
            }
        finally:
            os.kill(int(pid), signal.SIGCONT)
        assert process.wait(60) == 0
    assert (tmp_path / "stdout").read_text() == "freed\n" * 3


def test_abort_ends_the_rank_before_the_free(pinwatch, job, tmp_path):
    result = run(job("abort"), cwd=tmp_path).expect(signal.SIGABRT, 128 + signal.SIGABRT)
    assert ("freed\n" not in result.stdout, warned_rules(result)) == (True, [RULE])
    report = pinwatch.trace(tmp_path / "pinwatch-trace").report()
    death = report["processes"][0]["death"]
    assert (report.status, report.verdicts) == (1, {(RULE, "confirmed")})
    assert "--on-hazard abort" in death["message"]
    assert Event(death["step"]).line == marked(SOURCE, "free")


@pytest.mark.parametrize(("value", "complaints"), [(" Warn ", 0), ("explode", 1)])
def test_the_variable_is_read_as_people_type_it(pinwatch, builder, mpich, value, complaints):
    job = endings.job(builder, mpich, SOURCE, "", 1).with_env({"PINWATCH_ON_HAZARD": value})
    result = pinwatch.record(job).job
    assert warned_rules(result) == [RULE]
    assert result.stderr.count("not warn, stop or abort") == complaints
