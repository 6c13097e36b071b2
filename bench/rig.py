"""Builds the benchmark programs, and runs one with and without the tools that are compared."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.build import Builder
from harness.cuda import StandIn
from harness.mpi import system_mpi
from harness.process import Command, Word, run

PROGRAMS = Path(__file__).parent / "programs"
REPEATS = 7

Tool = Callable[[Command], Command]


@dataclass(frozen=True)
class Row:
    measure: str
    figures: str
    ratio: float | None = None
    must_reach: float | None = None
    """The highest value that `ratio` may have."""
    unit: str = ""


@dataclass(frozen=True)
class Sample:
    nanoseconds: float
    peak_bytes: int
    trace_bytes: int


def untraced(program: Command) -> Command:
    return program


def eztrace(program: Command) -> Command:
    return program.under("eztrace", "-t", "openmpi")


def heaptrack(program: Command) -> Command:
    return program.under("heaptrack", "-o", "heap")


def size_of(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


class Rig:
    def __init__(self, binary: Path, work: Path):
        self.binary = binary
        self.work = work
        self.builder = Builder(work)
        self.mpi = system_mpi("openmpi")

    def pinwatch(self, *options: Word) -> Tool:
        return lambda program: program.under(self.binary, "record", *options, "--")

    @cached_property
    def calls(self) -> Command:
        adapter = self.builder.library(PROGRAMS / "adapter.c")
        flags: list[Word] = ["-O2", "-pthread", adapter]
        return Command([self.builder.program(PROGRAMS / "calls.c", mpi=self.mpi, flags=flags)])

    @cached_property
    def deep(self) -> Command:
        return StandIn(self.builder).program(PROGRAMS / "deep.c", runtime="none", flags=["-lcuda"])

    def one_rank(self, tool: Tool, case: str, iterations: int) -> Command:
        return self.mpi.launch(tool(self.calls.with_arguments(case, str(iterations))), ranks=1)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        directory = Path(tempfile.mkdtemp(dir=self.work))
        yield directory
        shutil.rmtree(directory)

    def sample(self, command: Command) -> Sample:
        with self.scratch() as cwd:
            result = run(command, cwd=cwd, timeout=900).expect(0)
            found = re.search(r"^result (\S+) (\d+)$", result.stdout, re.MULTILINE)
            assert found, result
            return Sample(float(found[1]), int(found[2]) << 10, size_of(cwd))

    def best(self, *commands: Command, repeats: int = REPEATS) -> list[Sample]:
        """The quickest run of each. They take turns, so that a slow spell hits them all."""
        rounds = [[self.sample(command) for command in commands] for _ in range(repeats)]
        return [min(runs, key=lambda it: it.nanoseconds) for runs in zip(*rounds, strict=True)]
