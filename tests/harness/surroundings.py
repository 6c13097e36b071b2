"""Lab jobs whose hazard comes from around the program: its limits, its kernel or a component."""

from harness import routes
from harness.build import Builder
from harness.hazards import VERBS_PROGRAMS
from harness.lab import Job, Lab, mpi_of
from harness.process import Command

FORKS = VERBS_PROGRAMS / "forks.c"
LARGE_MESSAGE = VERBS_PROGRAMS / "large_message.c"
LIMITS = {"64 KiB": 64 << 10, "8 MiB": 8 << 20, "256 MiB": 256 << 20}
FORWARDED, FORGOTTEN = ("send:munmap",), ("send:free", "send:madvise", "recv:madvise")


def forks(lab: Lab, builder: Builder, stack: str) -> Job:
    old_kernel = builder.library(VERBS_PROGRAMS / "old_kernel.c")
    program = builder.program(FORKS, mpi=mpi_of(stack), flags=[old_kernel])
    return Job(lab.launch(stack, Command([program, "faulty"])))


def limited(lab: Lab, builder: Builder, stack: str, limit: str) -> Job:
    program = Command([builder.program(LARGE_MESSAGE, mpi=mpi_of(stack)), "faulty"])
    # Only the ranks get the limit, as from a daemon: the launcher and pinwatch have none.
    program = program.under("prlimit", f"--memlock={LIMITS[limit]}")
    # Or else UCX repeats its error for ever.
    give_up = {"UCX_LOG_LEVEL_TRIGGER": "error", "UCX_HANDLE_ERRORS": "none"}
    return Job(lab.launch(stack, program).with_env(give_up), unprivileged=True)


def broken_promise(lab: Lab, builder: Builder, stack: str) -> Job:
    sources = (routes.SOURCE, VERBS_PROGRAMS / "forwarder.c")
    flags = ["-Wl,--wrap=munmap", "-l:libucm.so.0"]
    program = builder.program(*sources, mpi=mpi_of(stack), flags=flags)
    # In its other mode, UCX patches libc as it is loaded, before anyone can make a promise.
    late_hooks = {"UCX_MEM_MMAP_HOOK_MODE": "reloc"}
    return Job(lab.launch(stack, Command([program, *FORWARDED, *FORGOTTEN], late_hooks)))
