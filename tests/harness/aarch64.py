"""Builds pinwatch and the test programs for the lab's Arm machine."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.mpi import WRAPPERS, Mpi, system_mpi
from harness.paths import ROOT, SCRIPTS
from harness.process import Command, output_of

TOOL_PREFIX = "aarch64-linux-gnu-"
BUILD_SECONDS = 3600


@cache
def _root() -> Path:
    return Path(output_of(SCRIPTS / "aarch64-root", timeout=BUILD_SECONDS).strip())


@dataclass(frozen=True)
class CrossMpi(Mpi):
    """Its programs are built here, and launched in the guest."""

    def compiler(self, language: str) -> Command:
        return Command([_root() / "cross" / f"{WRAPPERS[language]}.{self.family}"])


def cross_mpi(family: str) -> Mpi:
    return CrossMpi(family, system_mpi(family).title, f"{{}}.{family}")


def build_pinwatch(directory: Path) -> Path:
    _root()
    build = ["build", "--release", "-p", "pinwatch"]
    output_of(SCRIPTS / "cargo-aarch64", *build, timeout=BUILD_SECONDS)
    built = ROOT / "target/aarch64-unknown-linux-gnu/release/pinwatch"
    return Path(shutil.copy(built, directory / "pinwatch-aarch64"))
