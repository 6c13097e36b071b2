"""Builds programs for the mock of NCCL on the stand-in driver, or for the real library."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import pytest

from harness.build import Builder
from harness.cuda import Cuda, StandIn
from harness.paths import CUDA_PROGRAMS, STANDIN
from harness.process import Command, Word

NCCL_PROGRAMS = CUDA_PROGRAMS.parent / "nccl"


def mock(builder: Builder, standin: StandIn, name: str = "libnccl.so.2") -> Path:
    words = ["gcc", "-g", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{STANDIN}/include"]
    source = NCCL_PROGRAMS / "mock_nccl.c"
    return builder.compile(Command([*words, source, f"-L{standin.directory}", "-lcuda"]), name)


def _real() -> Path:
    """The one that PyTorch's wheels bring."""
    package = importlib.util.find_spec("nvidia")
    places = map(Path, (package and package.submodule_search_locations) or [])
    found = [path for place in places for path in place.glob("nccl/lib/libnccl.so.2")]
    if not found:
        pytest.skip("NCCL is not installed; pip has it as nvidia-nccl-cu12")
    return found[0]


def program(builder: Builder, cuda: Cuda, source: Path) -> Command:
    library = mock(builder, cuda) if isinstance(cuda, StandIn) else _real()
    link: list[Word] = ["-Xlinker", library, "-Xlinker", f"-rpath={library.parent}", "-lcuda"]
    return cuda.program(source, flags=link)
