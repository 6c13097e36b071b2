"""Runs the pinwatch binary, and analyzes what it recorded."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.process import Command, Result, Word, run
from harness.report import Event, Report


@dataclass(frozen=True)
class Pinwatch:
    binary: Path
    scratch: Path

    def __call__(self, *arguments: Word, cwd: Path | None = None) -> Result:
        return run(Command([self.binary, *arguments]), cwd=cwd or self.scratch)

    def library(self) -> Path:
        return Path(self("lib").expect(0).stdout.rstrip("\n"))

    def wrap(self, job: Command, *arguments: Word) -> Command:
        """`pinwatch ARGUMENTS -- JOB`, with the job's settings."""
        return job.under(self.binary, *arguments, "--")

    def record(self, job: Command, *, status: int | None = 0) -> Recording:
        """Records a job in a new working directory. A `status` of None accepts any."""
        cwd = Path(tempfile.mkdtemp(prefix="job-", dir=self.scratch))
        result = run(self.wrap(job, "record", "-o", cwd / "trace"), cwd=cwd)
        if status is not None:
            result.expect(status)
        return Recording(self, cwd / "trace", result)

    def trace(self, directory: Path) -> Trace:
        return Trace(self, directory)


@dataclass(frozen=True)
class Trace:
    pinwatch: Pinwatch
    directory: Path

    def analyze(self, *options: Word) -> Result:
        return self.pinwatch("analyze", self.directory, *options)

    def report(self, *options: Word) -> Report:
        return Report(self.analyze("--format", "json", *options).expect(0, 1, 3, 4))

    def events(self, *kinds: str, options: tuple[str, ...] = ()) -> list[Event]:
        """The dumped events of the given kinds, or of all kinds."""
        dump = self.pinwatch("dump", self.directory, "--format", "json", *options).expect(0)
        events = (Event(json.loads(line)) for line in dump.stdout.splitlines())
        return [event for event in events if not kinds or event["event"] in kinds]

    def files(self) -> list[Path]:
        return sorted(self.directory.rglob("*.pwt"))


@dataclass(frozen=True)
class Recording(Trace):
    """A trace, with the status and output of the job that made it."""

    job: Result

    @property
    def cwd(self) -> Path:
        return self.directory.parent
