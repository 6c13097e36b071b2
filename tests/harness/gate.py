"""A user's repository with a recorded job in it, and readers for the gate's formats."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from junitparser import JUnitXml, TestCase

from harness import schemas
from harness.cuda import StandIn
from harness.mpi import Mpi
from harness.paths import ROOT
from harness.pinwatch import Pinwatch
from harness.process import Command, Result, Word, output_of, run
from harness.report import Report

STAGING = ROOT / "tests/programs/gate/staging.c"
FUNCTION = "restage_all_of_the_buffers_for_the_next_step"
AS = ("--as", "openmpi-4.0.1")


@dataclass(frozen=True)
class Checkout:
    pinwatch: Pinwatch
    root: Path
    job: Command

    def analyze(self, *options: Word, cwd: Path | None = None) -> Result:
        return self.pinwatch("analyze", self.root / "trace", *options, cwd=cwd or self.root)

    def report(self, *options: Word, cwd: Path | None = None) -> Report:
        return Report(self.analyze("--format", "json", *options, cwd=cwd).expect(0, 1, 3))

    def sarif(self, *options: Word, cwd: Path | None = None) -> dict:
        return sarif_run(self.analyze("--format=sarif", *options, cwd=cwd).expect(0, 1, 3).stdout)

    def junit(self, *options: Word) -> list[TestCase]:
        return junit_cases(self.analyze("--format=junit", *options).expect(0, 1, 3).stdout)

    def run(self, *options: Word, job: Command | None = None) -> Result:
        command = self.pinwatch.wrap(job or self.job, "run", "-o", "other-traces", *options)
        return run(command, cwd=self.root)


@dataclass(frozen=True)
class Checkouts:
    pinwatch: Pinwatch
    cuda: StandIn
    mpi: Mpi
    new_directory: Callable[[], Path]

    def record(
        self,
        *flags: str,
        ranks: int = 1,
        jobs: int = 1,
        file: str = "src/staging.c",
        edit: Callable[[str], str] = str,
        patch: Callable[[bytes], bytes] = bytes,
    ) -> Checkout:
        """Builds the staging program anew, after `edit` of its source and `patch` of its binary."""
        root = self.new_directory()
        output_of("git", "init", "--quiet", root)
        source = root / file
        source.parent.mkdir()
        source.write_text(edit(STAGING.read_text()))
        program = self.cuda.program(source, mpi=self.mpi, flags=flags)
        binary = Path(program.words[0])
        binary.write_bytes(patch(binary.read_bytes()))
        job = self.mpi.launch(program, ranks=ranks).with_env({"OMPI_MCA_pml": "ob1"})
        repeated = job.under("sh", "-c", " && ".join(['"$@"'] * jobs), "sh")
        run(self.pinwatch.wrap(repeated, "record", "-o", "trace"), cwd=root).expect(0)
        return Checkout(self.pinwatch, root, job)


def sarif_run(text: str) -> dict:
    document = json.loads(text)
    schemas.validate(document, schemas.sarif())
    (only,) = document["runs"]
    return only


def place_of(location: dict) -> tuple[str, int]:
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def junit_cases(text: str) -> list[TestCase]:
    """Also checks the totals, which some readers trust."""
    (suite,) = JUnitXml.fromstring(text.encode())
    kinds = outcomes(list(suite))
    totals = (suite.tests, suite.failures, suite.errors, suite.skipped)
    assert totals == (len(kinds), *map(kinds.count, ("Failure", "Error", "Skipped")))
    return list(suite)


def outcomes(cases: Sequence[TestCase]) -> list[str]:
    return [type(case.result[0]).__name__ if case.result else "Passed" for case in cases]


def recipe(heading: str) -> str:
    """The first block of code under a heading of docs/ci.md."""
    page = (ROOT / "docs/ci.md").read_text()
    found = re.search(rf"^#+ {re.escape(heading)}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)
    assert found, heading
    return found[1]


def installed(pinwatch: Pinwatch) -> dict[str, str]:
    """The settings under which a recipe finds pinwatch, and mpirun works on any machine."""
    return {
        "PATH": f"{pinwatch.binary.parent}:{os.environ['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
