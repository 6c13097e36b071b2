"""Installs what only the slow tests need, when one of them first asks."""

from functools import cache

from harness.paths import SCRIPTS
from harness.process import output_of


@cache
def install(*names: str) -> None:
    """Takes Debian's packages, `mpi4py`, `mooncake` or `cuda-headers`."""
    output_of(SCRIPTS / "install-extra", *names, timeout=1800)
