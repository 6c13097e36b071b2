"""Builds CUDA programs for the stand-in driver or for the real one, behind one interface."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import pytest

from harness.build import WARNINGS, Builder
from harness.mpi import Mpi
from harness.paths import STANDIN
from harness.process import Command, Word, output_of, run

Runtime = Literal["static", "shared", "none"]

RAW_OVERLAY = {"STANDIN_RAW_OVERLAY": "1"}
"""Makes the stand-in release pages by raw system call, which no cache's hooks can hear."""


class Cuda(Protocol):
    def program(
        self,
        *sources: Path,
        mpi: Mpi | None = None,
        runtime: Runtime = "static",
        flags: Sequence[Word] = (),
    ) -> Command:
        """Builds a program with that kind of cudart. The driver API needs `-lcuda` in flags."""


class StandIn:
    def __init__(self, builder: Builder):
        self._builder = builder
        self.directory = builder.directory / "standin"
        output_of("make", "-C", STANDIN, f"OUT={self.directory}")

    def program(
        self,
        *sources: Path,
        mpi: Mpi | None = None,
        runtime: Runtime = "static",
        flags: Sequence[Word] = (),
    ) -> Command:
        cudart = {"static": ["-lcudart_static"], "shared": ["-lcudart"], "none": []}[runtime]
        include = STANDIN / "include"
        flags = [f"-I{include}", f"-L{self.directory}", *cudart, *flags, "-ldl", "-pthread"]
        executable = self._builder.program(*sources, mpi=mpi, flags=flags)
        return Command([executable], {"LD_LIBRARY_PATH": str(self.directory)})


class RealDriver:
    def __init__(self, builder: Builder):
        require_gpu()
        nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
        if not nvcc:
            pytest.skip("nvcc is not installed")
        self._nvcc = Path(nvcc).resolve()
        self._builder = builder

    def program(
        self,
        *sources: Path,
        mpi: Mpi | None = None,
        runtime: Runtime = "static",
        flags: Sequence[Word] = (),
    ) -> Command:
        host = mpi.compiler("c") if mpi else Command(["gcc"])
        words: list[Word] = [self._nvcc, "-ccbin", *host.words, "-g", "-O1", "-cudart", runtime]
        words += ["-Xcompiler", ",".join(WARNINGS), *sources, *flags, "-ldl"]
        words += ["-Xlinker", f"-rpath={self._nvcc.parents[1]}/lib64"]
        return Command([self._builder.compile(Command(words, host.env), sources[0].stem)])


def require_gpu() -> None:
    if not shutil.which("nvidia-smi") or "GPU" not in run(Command(["nvidia-smi", "-L"])).stdout:
        pytest.skip("this machine has no NVIDIA GPU")
