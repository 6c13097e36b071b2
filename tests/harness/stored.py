"""Traces from a real GPU, packed so that machines without one can analyze them.

Renew them with `pytest -m gpu --store-traces tests/traces`.
"""

from __future__ import annotations

from pathlib import Path

from harness.paths import STORED_TRACES
from harness.pinwatch import Pinwatch, Trace
from harness.process import output_of


def store(trace: Trace, name: str, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    output_of("tar", "--sparse", "-czf", directory / f"{name}.tar.gz", "-C", trace.directory, ".")


def unpack(name: str, pinwatch: Pinwatch, directory: Path) -> Trace:
    output_of("tar", "--no-same-owner", "-xzf", STORED_TRACES / f"{name}.tar.gz", "-C", directory)
    return pinwatch.trace(directory)
