"""Splits a JSON report into its verdict, which must stay the same, and its wording, which need not.

Only the fields named here are kept, since a later version may add others. Stacks are left out:
the names of their frames depend on which system libraries are installed.
"""

from __future__ import annotations

import json
from typing import Any

from harness.process import Result
from harness.report import line_of

Json = dict[str, Any]

_AMOUNTS = ("reserved", "resident", "pinned", "device")


def verdict_of(result: Result) -> Json:
    """Of `analyze` or `memory`."""
    report = json.loads(result.expect(0, 1, 3, 4).stdout)
    details = _analysis(report) if "findings" in report else _memory(report)
    return {"status": result.status, "complete": report["complete"], **details}


def wording_of(result: Result) -> Json:
    report = json.loads(result.stdout)
    fields = ("fingerprint", "message", "evidence", "missing_link")
    findings = [_only(finding, *fields) for finding in _in_order(report.get("findings", []))]
    return {"incomplete": report["incomplete"], "findings": findings}


def _analysis(report: Json) -> Json:
    return {
        "findings": [_finding(it) for it in _in_order(report["findings"])],
        "suppressed": sorted(it["fingerprint"] for it in report["suppressed"]),
        "processes": [_process(it) for it in report["processes"]],
    }


def _in_order(findings: list[Json]) -> list[Json]:
    return sorted(findings, key=lambda it: (it["rule"], it["fingerprint"], it["level"]))


def _finding(finding: Json) -> Json:
    return {
        **_only(finding, "rule", "level", "ranks", "count", "fingerprint", "fails_gate"),
        **_only(finding, "baseline", "settings"),
        "has_missing_link": finding["missing_link"] is not None,
        "addresses": sorted(finding["addresses"]),
        "steps": [_step(it) for it in finding["events"]],
        "other_uses": sorted(_place(it) for it in finding["other_uses"]),
    }


def _process(process: Json) -> Json:
    guard = process["guard"] or {}
    return {
        **_only(process, "rank", "cache", "finished", "peak_pinned_bytes"),
        "in_flight": [_step(it) for it in process["in_flight"]],
        **{
            outcome: [f"{it['remedy']} x{it['count']}: {_step(it['release'])}" for it in repairs]
            for outcome, repairs in guard.items()
            if outcome in ("repaired", "not_repaired")
        },
    }


def _step(step: Json) -> str:
    """On one line, so that a difference is easy to read."""
    text = f"{step['role']} {_call(step)} {step['address']}+{step['length']}"
    bounds = [f"{bound['role']} {_call(bound)}" for bound in step.get("between", [])]
    return ", ".join([text, *bounds])


def _call(step: Json) -> str:
    called_as = "" if step["api"] == step["call"] else f" as {step['api']}"
    return f"{step['call']}{called_as} [{_place(step['site'])}]"


def _place(frame: Json | None) -> str:
    line = line_of(frame)
    return f"{frame['function']} {line.file}:{line.number}" if frame and line else "no line"


def _memory(report: Json) -> Json:
    def amounts(owner: Json) -> str:
        known = (name for name in _AMOUNTS if owner[name])
        return ", ".join(f"{it} {owner[it]['peak']} then {owner[it]['at_exit']}" for it in known)

    def growth(jump: Json) -> str:
        owner = _call(jump["reserved_by"]) if jump["reserved_by"] else "nobody"
        return f"{jump['bytes']} x{jump['times']} of {owner}: {jump['during']['kind']}"

    return {
        "sites": sorted(
            f"{_call(it)}: {amounts(it)}, never transferred {it['never_transferred']}"
            for it in report["sites"]
        ),
        "growth": sorted(growth(it) for it in report["growth"]),
        "processes": [amounts(it) for it in report["processes"]],
    }


def _only(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names}
