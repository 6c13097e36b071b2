"""Runs commands under a time limit that leaves no process behind."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

Word = str | Path

DEFAULT_TIMEOUT = 180
GRACE_SECONDS = 10


@dataclass(frozen=True)
class Command:
    """A command line, and the settings that it adds to the environment."""

    words: Sequence[Word]
    env: Mapping[str, str] = field(default_factory=dict)

    def with_env(self, env: Mapping[str, str]) -> Command:
        return Command(self.words, {**self.env, **env})

    def with_arguments(self, *arguments: Word) -> Command:
        return Command([*self.words, *arguments], self.env)

    def under(self, *wrapper: Word) -> Command:
        return Command([*wrapper, *self.words], self.env)

    def launching(self, program: Command) -> Command:
        return self.with_arguments(*program.words).with_env(program.env)

    def __str__(self) -> str:
        """The command as a shell would take it."""
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return shlex.join([*(["env", *settings] if settings else []), *map(str, self.words)])


@dataclass(frozen=True)
class Result:
    command: Command
    status: int
    stdout: str
    stderr: str

    def expect(self, *statuses: int) -> Result:
        """Fails the test, showing all output, unless the status is one of those given."""
        __tracebackhide__ = True
        if self.status not in statuses:
            raise AssertionError(f"expected status {' or '.join(map(str, statuses))}:\n{self}")
        return self

    def __str__(self) -> str:
        return (
            f"$ {self.command}\nstatus {self.status}\n"
            f"--- stdout\n{self.stdout}--- stderr\n{self.stderr}"
        )


@contextlib.contextmanager
def started(
    command: Command, cwd: Path | None, stdout: IO[str], stderr: IO[str]
) -> Iterator[subprocess.Popen]:
    """Its whole process group is ended afterwards."""
    process = subprocess.Popen(
        command.words,
        cwd=cwd,
        env={**os.environ, **command.env},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        _end_process_group(process)


def run(command: Command, *, cwd: Path | None = None, timeout: float = DEFAULT_TIMEOUT) -> Result:
    # Files and not pipes: an orphan that holds a pipe open would block the reader.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        with started(command, cwd, stdout, stderr) as process:
            finished = _wait(process, timeout)
        stdout.seek(0)
        stderr.seek(0)
        result = Result(command, process.returncode, stdout.read(), stderr.read())
    if not finished:
        raise TimeoutError(f"still running after {timeout} s:\n{result}")
    return result


def output_of(*words: Word, timeout: float = DEFAULT_TIMEOUT) -> str:
    """The standard output of a command that must succeed."""
    return run(Command(words), timeout=timeout).expect(0).stdout


def _wait(process: subprocess.Popen, seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _end_process_group(process: subprocess.Popen) -> None:
    # Launchers put ranks in groups of their own, and end them only if asked politely first.
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal_number)
        _wait(process, GRACE_SECONDS)
