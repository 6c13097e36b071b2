"""What the tests of `analyze --parts` and `merge` share."""

from __future__ import annotations

import shutil
from pathlib import Path

from harness import particles
from harness.build import Builder
from harness.cuda import Cuda
from harness.cuda_tables import STALE_IPC_HANDLE
from harness.hazards import HAZARDS, VERIFY, Program
from harness.mpi import Mpi
from harness.pinwatch import Pinwatch, Trace
from harness.process import Command


def record_jobs(pinwatch: Pinwatch, cuda: Cuda, builder: Builder, mpi: Mpi) -> Trace:
    """One run of three jobs, two of whose findings need both ranks' traces."""
    messages = Program(HAZARDS / "many_messages.c", HAZARDS / "saboteur.c")
    jobs = [
        mpi.launch(particles.program(cuda, mpi)),
        STALE_IPC_HANDLE.job(cuda, mpi, STALE_IPC_HANDLE.cases[0]),
        messages.job(builder, mpi, "faulty", "early").with_env(VERIFY),
    ]
    trace = pinwatch.record(Command(["sh", "-c", " && ".join(map(str, jobs))]))
    rules = {rule for rule, _ in trace.report().verdicts}
    assert rules == {"stale-registration", "stale-ipc-handle", "corrupt-message"}
    return trace


def spread_over_hosts(trace: Trace, directory: Path, hosts: int) -> None:
    """Makes `host0` and so on, each with its share of the run."""
    for host in range(hosts):
        shutil.copytree(trace.directory, directory / f"host{host}")
        for number, path in enumerate(sorted((directory / f"host{host}").rglob("*.pwt"))):
            if number % hosts != host:
                path.unlink()


def assert_merges_to_the_same(trace: Trace, parts: Path, *options: str) -> None:
    for format_ in ("json", "text"):
        single = trace.analyze("--format", format_, *options).expect(1)
        assert trace.pinwatch("merge", parts, "--format", format_).expect(1).stdout == single.stdout
