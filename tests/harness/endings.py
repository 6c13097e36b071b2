"""Jobs that die or hang on purpose, and a way to look at one while it runs."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from harness.build import Builder
from harness.hazards import QUICK
from harness.mpi import Mpi
from harness.paths import MPI_PROGRAMS
from harness.process import Command, started

DIES = MPI_PROGRAMS / "endings/dies.c"
HANGS = MPI_PROGRAMS / "endings/hangs.c"
T = TypeVar("T")


def job(builder: Builder, mpi: Mpi, source: Path, how: str, ranks: int = 4) -> Command:
    program = Command([builder.program(source, mpi=mpi), how])
    return mpi.launch(program, ranks=ranks).with_env(QUICK)


@contextlib.contextmanager
def running(command: Command, cwd: Path) -> Iterator[subprocess.Popen]:
    """Its output goes to the files `stdout` and `stderr` in `cwd`. It is ended afterwards."""
    with (
        (cwd / "stdout").open("w") as stdout,
        (cwd / "stderr").open("w") as stderr,
        started(command, cwd, stdout, stderr) as process,
    ):
        yield process


def eventually(attempt: Callable[[], T], seconds: float = 120) -> T:
    """The first result of `attempt` that is true."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result
