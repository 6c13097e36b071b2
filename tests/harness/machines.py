"""Runs `doctor` on a machine: this one, one with a mock driver, or one in a profile."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.build import Builder
from harness.paths import ROOT
from harness.pinwatch import Pinwatch
from harness.process import Command, Result, Word, run

GPU_PROGRAMS = ROOT / "tests/programs/gpus"
STORED_MACHINES = ROOT / "tests/machines"

Facts = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    machine: Facts
    diagnoses: dict[str, Facts]
    """By their codes."""

    @classmethod
    def of(cls, result: Result) -> Verdict:
        report = json.loads(result.expect(0, 1).stdout)
        verdict = cls(report["machine"], {it["code"]: it for it in report["diagnoses"]})
        result.expect(1 if "problem" in verdict.severities().values() else 0)
        return verdict

    def severities(self) -> dict[str, str]:
        return {code: diagnosis["severity"] for code, diagnosis in self.diagnoses.items()}

    def words(self, code: str) -> str:
        """A diagnosis's message and fixes."""
        return "\n".join([self.diagnoses[code]["message"], *self.diagnoses[code]["fixes"]])


def doctor(pinwatch: Pinwatch, *options: Word, env: dict[str, str] | None = None) -> Verdict:
    command = Command([pinwatch.binary, "doctor", "--format", "json", *options], env or {})
    return Verdict.of(run(command, cwd=pinwatch.scratch))


def write_profile(pinwatch: Pinwatch, machine: Facts) -> Path:
    profile = Path(tempfile.mkdtemp(prefix="machine-", dir=pinwatch.scratch)) / "profile.json"
    profile.write_text(json.dumps({"pinwatch_profile": 1, "machine": machine}))
    return profile


def mock_driver(
    builder: Builder, addresses: Sequence[str], *, flags: Sequence[str] = ()
) -> dict[str, str]:
    """The settings that put tests/programs/gpus/mock.h in place of CUDA, NVML and Vulkan."""
    library = builder.library(*sorted(GPU_PROGRAMS.glob("mock_*.c")), flags=flags)
    for name in ("libcuda.so", "libnvidia-ml.so.1", "libvulkan.so.1"):
        if not library.with_name(name).exists():
            library.with_name(name).symlink_to(library.name)
    return {"LD_LIBRARY_PATH": str(library.parent), "MOCK_GPUS": " ".join(addresses)}
