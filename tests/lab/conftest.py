"""Tests in this directory run real RDMA transfers, in a virtual machine."""

import shutil

import pytest

from harness.lab import Lab


@pytest.fixture(scope="session")
def lab(work, pinwatch):
    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("the RDMA lab needs QEMU; scripts/setup installs it")
    return Lab(work, pinwatch)
