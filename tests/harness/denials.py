"""Takes away the system calls that pinwatch can do without."""

from harness.build import Builder
from harness.paths import HARNESS
from harness.process import Command

NO_MONITOR = {"PINWATCH_MONITOR": "0"}


def denied(builder: Builder, program: Command, *calls: str) -> Command:
    """`calls` are among vmsplice, userfaultfd, perf_event_open and process_vm_readv."""
    for call in calls:
        program = program.under(builder.program(HARNESS / "deny.c"), call)
    return program
