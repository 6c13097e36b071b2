"""Runs batches of jobs in the RDMA lab, one boot for each batch.

Everything that the guest needs lies in one work directory, since it cannot see a checkout
under /tmp. Traces are only recorded there: the host analyzes them far faster.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from harness.mpi import Mpi, system_mpi
from harness.paths import ROOT, SCRIPTS
from harness.pinwatch import Pinwatch, Recording
from harness.process import Command, Result, output_of, run

Key = TypeVar("Key", bound=Hashable)

CACHING_STACKS = ("openib", "ucx", "ofi", "mpich")
"""Each library's default: a registration cache that relies on hooks."""

# A job takes about 10 s; these limits only have to end a hang, even on a loaded machine.
JOB_SECONDS = 300
BOOT_SECONDS = 600
NOBODY = 65534


@dataclass(frozen=True)
class Job:
    command: Command
    traced: bool = True
    unprivileged: bool = False


def mpi_of(stack: str) -> Mpi:
    return system_mpi("mpich" if stack.startswith("mpich") else "openmpi")


class Lab:
    def __init__(self, work: Path, pinwatch: Pinwatch, arm_binary: Path | None = None):
        """With an `arm_binary`, the guest is an Arm machine, which has no openib."""
        self._work = work
        self._pinwatch = pinwatch
        self._recorder = replace(pinwatch, binary=arm_binary or pinwatch.binary)
        self._arch = "aarch64" if arm_binary else "x86_64"
        if arm_binary:
            return
        output_of(SCRIPTS / "build-openib", ROOT / "target/openib", timeout=BOOT_SECONDS)
        shutil.copytree(ROOT / "target/openib", work / "openib", copy_function=shutil.copyfile)

    def launch(self, stack: str, program: Command) -> Command:
        """Two ranks of `program` on one of the stacks that scripts/lab-stack defines."""
        words = output_of(SCRIPTS / "lab-stack", stack, self._work / "openib").splitlines()
        settings = {}
        while "=" in words[0]:
            name, value = words.pop(0).split("=", 1)
            settings[name] = value
        return Command(words, settings).launching(program)

    def run(self, jobs: Mapping[Key, Job]) -> dict[Key, Recording]:
        """Runs the jobs in order. An untraced job's recording has only its `job` result."""
        recordings = self._run_once(jobs)
        unlucky = {key: jobs[key] for key in jobs if _lost_libfabrics_race(recordings[key].job)}
        return recordings | (self._run_once(unlucky) if unlucky else {})

    def _run_once(self, jobs: Mapping[Key, Job]) -> dict[Key, Recording]:
        batch = Path(tempfile.mkdtemp(prefix="batch-", dir=self._work))
        batch.chmod(0o755)
        directories = {key: batch / str(number) for number, key in enumerate(jobs)}
        commands = {key: self._guest_command(jobs[key], directories[key]) for key in jobs}
        script = batch / "jobs.sh"
        script.write_text("".join(_script_line(commands[key], directories[key]) for key in jobs))

        limit = BOOT_SECONDS + JOB_SECONDS * len(jobs)
        lab = Command([SCRIPTS / "rdma-lab", "--arch", self._arch, "--dir", self._work])
        lab = lab.with_arguments("--timeout", str(limit), "--", "bash", script)
        run(lab, timeout=limit + BOOT_SECONDS).expect(0)
        return {key: self._collect(commands[key], directories[key]) for key in jobs}

    def _guest_command(self, job: Job, directory: Path) -> Command:
        directory.mkdir()
        command = job.command
        if job.traced:
            command = self._recorder.wrap(command, "record", "-o", directory / "trace")
        if job.unprivileged:
            # The files that the guest makes belong to the host's user, unless that is root.
            user, group = (os.getuid(), os.getgid()) if os.getuid() else (NOBODY, NOBODY)
            os.chown(directory, user, group)
            command = command.under(
                "setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"
            ).with_env({"HOME": "/nonexistent"})
        return command

    def _collect(self, command: Command, directory: Path) -> Recording:
        status, stdout, stderr = (
            (directory / name).read_text(errors="replace")
            for name in ("status", "stdout", "stderr")
        )
        result = Result(command, int(status), stdout, stderr)
        return Recording(self._pinwatch, directory / "trace", result)


def _lost_libfabrics_race(job: Result) -> bool:
    """While its endpoint closes, rxm now and then posts a receive on a connection that is gone
    (ofiwg/libfabric#5122 and #11828)."""
    frames = r"\[ 1\] \S*/libfabric\.so.*ompi_mtl_ofi_finalize"
    return re.search(rf"Failing at address: 0x8\n.*{frames}", job.stderr, re.DOTALL) is not None


def _script_line(command: Command, directory: Path) -> str:
    return (
        f"cd {shlex.quote(str(directory))} || exit\n"
        f"timeout -k 5 {JOB_SECONDS} {command} >stdout 2>stderr; echo $? >status\n"
    )
