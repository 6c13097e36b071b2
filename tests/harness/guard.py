"""What a report says that the guard did."""

from __future__ import annotations

from harness.report import Report

GUARD = {"PINWATCH_GUARD": "1"}


def remedies(report: Report) -> tuple[set[str], set[str]]:
    """Those of the repaired releases, and those of the others, in all processes."""

    def among(outcome: str) -> set[str]:
        guards = (process["guard"] for process in report["processes"])
        return {entry["remedy"] for guard in guards for entry in guard[outcome]}

    return among("repaired"), among("not_repaired")
