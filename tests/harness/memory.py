"""A view of what `pinwatch memory` prints as JSON."""

from __future__ import annotations

import json

from harness.pinwatch import Trace
from harness.process import Word
from harness.report import line_of
from harness.source import Line


class MemoryReport(dict):
    def __init__(self, trace: Trace, *options: Word):
        result = trace.pinwatch("memory", trace.directory, "--format", "json", *options)
        super().__init__(json.loads(result.expect(0, 3).stdout))
        self.status = result.status

    def held(self, line: Line, measure: str, when: str = "peak") -> int:
        """The bytes of all the calls that the user made at that line."""
        return sum(site[measure][when] for site in self["sites"] if line_of(site["site"]) == line)

    def never_transferred(self) -> dict[Line | None, int]:
        idle = [site for site in self["sites"] if site["never_transferred"]]
        return {line_of(site["site"]): site["never_transferred"] for site in idle}

    def largest_growth_of(self, line: Line) -> dict:
        """Of the memory that was reserved at that line."""
        owned = [jump for jump in self["growth"] if jump["reserved_by"]]
        return next(jump for jump in owned if line_of(jump["reserved_by"]["site"]) == line)
