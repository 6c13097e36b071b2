"""The programs that are hard on a preload, and the one hazard that each of them ends with."""

from __future__ import annotations

from harness.paths import MPI_PROGRAMS
from harness.pinwatch import Trace
from harness.report import Report
from harness.source import marked

HOSTS = MPI_PROGRAMS / "hosts"


def assert_finds_only_the_hazard(trace: Trace, ranks: int = 1) -> Report:
    report = trace.report()
    assert (report.verdicts, report["incomplete"]) == ({("stale-registration", "latent")}, [])
    (finding,) = report.findings
    assert finding["ranks"] == list(range(ranks))
    assert finding.event("use").line == marked(HOSTS / "hazard.h", "use")
    assert len(report["processes"]) == ranks
    return report
