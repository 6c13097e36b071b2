"""The CUDA-aware MPI stacks that scripts/pack-gpu-mpi.py packs."""

from __future__ import annotations

from dataclasses import dataclass

import pytest

from harness.mpi import Mpi
from harness.paths import ROOT, SCRIPTS
from harness.process import Command

STACKS = ("ucx", "smcuda", "mvapich")


@dataclass(frozen=True)
class GpuMpi(Mpi):
    stack: str = ""

    @property
    def surroundings(self) -> Command:
        return Command([SCRIPTS / "with-gpu-mpi", self.stack])

    def launch(self, program: Command, *options: str, ranks: int = 2) -> Command:
        return self.surroundings.launching(super().launch(program, *options, ranks=ranks))


def gpu_mpi(stack: str) -> GpuMpi:
    is_mvapich = stack == "mvapich"
    prefix = ROOT / "target/gpu-mpi" / ("mvapich" if is_mvapich else "openmpi")
    if not prefix.exists():
        pytest.skip("target/gpu-mpi is missing; see scripts/pack-gpu-mpi.py")
    family, title = ("mpich", "MVAPICH 4.1") if is_mvapich else ("openmpi", "Open MPI 5.0.11")
    return GpuMpi(family, title, f"{prefix}/bin/{{}}", stack=stack)
