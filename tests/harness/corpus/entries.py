"""Finds and unpacks the stored traces.

An archive holds these, so that its reports depend on nothing in this checkout or on this machine:

    trace/          the trace
    symbols/        the debug information of the job's own binaries, by build id
    baseline.json   what the binary that recorded it wrote with --write-baseline
    the source files that its stacks name, and the files that its options name
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.paths import CORPUS
from harness.pinwatch import Pinwatch
from harness.process import Command, Result, Word, output_of, run

SOURCE_PREFIX = "/proc/self/cwd/"
"""How the debug information's paths begin. pinwatch quotes a source only by an absolute path,
and this one leads to the packed sources wherever they are unpacked."""
BASELINE = "baseline.json"


@dataclass(frozen=True)
class StoredJob:
    """An unpacked archive."""

    pinwatch: Pinwatch
    directory: Path

    def command(self, arguments: Sequence[Word]) -> Command:
        """`arguments` are a command of pinwatch and its options, without the trace."""
        return Command([self.pinwatch.binary, *arguments, "--symbols", "symbols", "trace"])

    def run(self, *arguments: Word) -> Result:
        return run(self.command(arguments), cwd=self.directory)


@dataclass(frozen=True, order=True)
class Entry:
    version: int
    name: str
    """FOLDER/NAME."""

    def __str__(self) -> str:
        return f"version-{self.version}/{self.name}"

    @property
    def folder(self) -> str:
        return self.name.split("/")[0]

    @property
    def has_snapshot(self) -> bool:
        return self.folder != "other"

    @property
    def archive(self) -> Path:
        return CORPUS / f"{self}.tar.xz"

    @property
    def reports_file(self) -> Path:
        return CORPUS / f"{self}.json"

    def reports(self) -> list[dict[str, Any]]:
        """Each has the `arguments` of a command, and the `verdict` and `wording` that it gave."""
        return json.loads(self.reports_file.read_text())["reports"]

    def findings(self) -> list[dict[str, Any]]:
        return [it for report in self.reports() for it in report["verdict"].get("findings", [])]

    def unpack(self, pinwatch: Pinwatch, directory: Path) -> StoredJob:
        output_of("tar", "--no-same-owner", "-xJf", self.archive, "-C", directory)
        return StoredJob(pinwatch, directory)


def stored_entries() -> list[Entry]:
    """The oldest version first."""
    return sorted(
        Entry(
            int(archive.parents[1].name.removeprefix("version-")),
            f"{archive.parent.name}/{archive.name.removesuffix('.tar.xz')}",
        )
        for archive in CORPUS.glob("version-*/*/*.tar.xz")
    )
