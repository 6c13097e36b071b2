"""What the library adds to each call, on the kinds of traffic that applications have."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from harness import extras
from harness.paths import ROOT
from harness.process import Command
from rig import PROGRAMS, Rig, Row, eztrace, untraced
from tracer import ITERATIONS, described

IN_C = {
    "Six small repeated faces": "small",
    "`MPI_Allreduce` of 8 bytes": "reduce",
    "Particles, whose sizes and offsets vary": "particles",
    "Halos of 24 KiB": "halo",
    "A new datatype each step": "datatypes",
    "A temporary of 16 to 32 KiB each step": "temporaries",
}
# These have no target, and are not part of the mean.
OTHERS = {
    "The faces of a cube of 32³ numbers, as subarrays": "subarrays",
    "An indexed datatype of 500 parts": "indexed",
    "`MPI_Waitany` on 200 receives": "any",
    "2 KiB of a temporary of 100 KiB": "large-temporaries",
    "10,000 buffers in random order": "many-buffers",
}


def programs(rig: Rig) -> dict[str, Command]:
    c, fortran = (
        rig.builder.program(PROGRAMS / source, mpi=rig.mpi, flags=["-O2"])
        for source in ("traffic.c", "traffic.f90")
    )
    python = Command([ROOT / "target/venv/bin/python", PROGRAMS / "traffic.py"])
    return {
        **{title: Command([c, kind]) for title, kind in IN_C.items()},
        "The small faces from Fortran": Command([fortran]),
        "The small faces from Python": python,
        **{title: Command([c, kind]) for title, kind in OTHERS.items()},
    }


def kinds(rig: Rig) -> Iterator[Row]:
    extras.install("eztrace")
    plain = (rig.one_rank(tool, "plain", ITERATIONS) for tool in (untraced, eztrace))
    alone, theirs = (it.nanoseconds for it in rig.best(*plain))
    yardstick, ratios = theirs - alone, []
    for title, program in programs(rig).items():
        jobs = (rig.mpi.launch(tool(program), ranks=1) for tool in (untraced, rig.pinwatch()))
        alone, ours = (it.nanoseconds for it in rig.best(*jobs, repeats=15))
        ratio = (ours - alone) / yardstick
        if title not in OTHERS:
            ratios.append(ratio)
        yield Row(title, described(alone, ours - alone), ratio, None if title in OTHERS else 1)
    measure = "The geometric mean of the first eight, against what EZTrace adds to a plain call"
    yield Row(measure, f"EZTrace {yardstick:+.0f} ns", statistics.geometric_mean(ratios), 1 / 4)
