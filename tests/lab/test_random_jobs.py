"""Random jobs over real RDMA, as an unprivileged user. The data that they receive is the oracle."""

import re
from dataclasses import dataclass

import pytest

from harness.denials import denied
from harness.guard import GUARD
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.paths import MPI_PROGRAMS
from harness.process import Command
from harness.selection import selected_values

pytestmark = pytest.mark.lab

SEEDS, QUICK_SEEDS = range(100), {"plain": (0, 1, 2, 3, 12), "guarded": (1, 2), "denied": (0,)}


@dataclass(frozen=True)
class Run:
    seed: int
    mode: str

    @property
    def stack(self):
        return CACHING_STACKS[self.seed % 4]

    @property
    def is_safe(self):
        return self.seed // 4 % 4 == 3


def for_runs(mode):
    runs = [
        pytest.param(
            Run(seed, mode),
            id=f"{Run(seed, mode).stack}-{seed}",
            marks=() if seed in QUICK_SEEDS[mode] else pytest.mark.full,
        )
        for seed in SEEDS
    ]
    return pytest.mark.parametrize("run", runs)


@pytest.fixture(scope="module")
def recordings(request, lab, builder):
    jobs = {"huge pages": Job(Command(["sh", "-c", "echo 8 >/proc/sys/vm/nr_hugepages"]), False)}
    for run in selected_values(request, "run"):
        source, mpi = MPI_PROGRAMS / "random_job.c", mpi_of(run.stack)
        executable = builder.program(source, mpi=mpi, flags=["-pthread"])
        program = Command([executable, str(run.seed), "safe" if run.is_safe else "risky"])
        if run.mode == "denied":
            program = denied(builder, program, "userfaultfd")
        command = lab.launch(run.stack, program).with_env(GUARD if run.mode == "guarded" else {})
        jobs[run] = Job(command, unprivileged=True)
    return lab.run(jobs)


def is_corrupt(recording):
    counts = re.findall(r"^corrupt (\d+)$", recording.job.expect(0).stdout, re.MULTILINE)
    assert len(counts) == 2
    return counts != ["0", "0"]


@for_runs("plain")
def test_a_corrupt_run_fails_and_a_run_with_no_stale_use_passes(recordings, run):
    report = recordings[run].report()
    assert report["incomplete"] == []
    if run.is_safe:
        assert (is_corrupt(recordings[run]), report.status) == (False, 0)
    elif is_corrupt(recordings[run]):
        assert report.status == 1
    else:
        # Old pages may hold the right bytes by chance, but only a key can show that they were used.
        assert {alarm["level"] for alarm in report.alarms} <= {"confirmed"}


@for_runs("guarded")
def test_the_guard_gives_right_data(recordings, run):
    assert (is_corrupt(recordings[run]), recordings[run].report().status) == (False, 0)


@for_runs("denied")
def test_without_the_monitor_a_corrupt_run_never_passes_in_silence(recordings, run):
    result = recordings[run].analyze()
    text = " ".join(result.stdout.split())
    assert "userfaultfd is not available" in text
    if is_corrupt(recordings[run]) and result.status == 0:
        assert "only sampled" in text
    assert result.status != 1 or not run.is_safe


def test_the_risky_jobs_do_corrupt_data(recordings):
    risky = [
        it for it in recordings if isinstance(it, Run) and it.mode == "plain" and not it.is_safe
    ]
    assert sum(is_corrupt(recordings[run]) for run in risky) >= len(risky) / 4
