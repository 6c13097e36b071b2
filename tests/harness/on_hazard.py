"""The lines that `--on-hazard` prints."""

from __future__ import annotations

import re
from typing import NamedTuple

from harness.process import Result

WARN = {"PINWATCH_ON_HAZARD": "warn"}
_LINE = re.compile(r"pinwatch: ([a-z-]+) in (?:rank|process) \d+: .* bytes at (0x[0-9a-f]+)\)")


class Warned(NamedTuple):
    rule: str
    address: int


def warnings_of(job: Result) -> list[Warned]:
    return [Warned(rule, int(address, 16)) for rule, address in _LINE.findall(job.stderr)]


def warned_rules(job: Result) -> list[str]:
    return [warning.rule for warning in warnings_of(job)]
