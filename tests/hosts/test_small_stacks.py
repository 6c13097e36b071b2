"""A hook adds little to its caller's stack, which may be a fiber's."""

from harness.paths import MPI_PROGRAMS
from harness.process import run

MOST_ADDED_BYTES = 1024
# The driver's call is hooked, and so is the mapping call inside it.
HOOKS = {"pin": 2, "unpin": 2}


def used_bytes(result):
    return {name: int(size) for name, size in map(str.split, result.expect(0).stdout.splitlines())}


def test_a_hook_adds_at_most_a_kibibyte(pinwatch, standin, mpi):
    program = standin.program(MPI_PROGRAMS / "hosts/small_stack.c", mpi=mpi)
    # Binding a function at its first call takes more stack than the call.
    job = mpi.launch(program.under("env", "LD_BIND_NOW=1"), ranks=1)
    plain, traced = used_bytes(run(job)), used_bytes(pinwatch.record(job).job)
    added = {name: (traced[name] - plain[name]) / HOOKS.get(name, 1) for name in plain}
    assert len(added) == 16
    assert {name: size for name, size in added.items() if size > MOST_ADDED_BYTES} == {}
