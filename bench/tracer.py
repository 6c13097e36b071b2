"""What the library adds to a job."""

from __future__ import annotations

from collections.abc import Iterator

from harness import extras
from harness.denials import NO_MONITOR
from rig import Rig, Row, eztrace, heaptrack, untraced

MIB = 1 << 20
ITERATIONS = 400_000


def added(
    rig: Rig, case: str, iterations: int, *options: str, env: dict[str, str] | None = None
) -> tuple[float, float]:
    """The untraced time for each operation, and what pinwatch adds to it."""
    jobs = (rig.one_rank(tool, case, iterations) for tool in (untraced, rig.pinwatch(*options)))
    alone, traced = rig.best(*(job.with_env(env or {}) for job in jobs))
    return alone.nanoseconds, traced.nanoseconds - alone.nanoseconds


def described(alone: float, more: float) -> str:
    return f"{more:+.1f} ns on {alone:.1f} ns"


def calls(rig: Rig) -> Iterator[Row]:
    extras.install("eztrace")
    tools = (untraced, rig.pinwatch(), eztrace)
    alone, ours, theirs = rig.best(*(rig.one_rank(tool, "plain", ITERATIONS) for tool in tools))
    more, their_more = (it.nanoseconds - alone.nanoseconds for it in (ours, theirs))
    figures = f"{described(alone.nanoseconds, more)}; EZTrace {their_more:+.0f} ns"
    yield Row("Time added per MPI call, against EZTrace's", figures, more / their_more, 1 / 8)

    crowded = added(rig, "crowded", ITERATIONS)
    measure = "The same with 1,000 requests pending and 100,000 regions, against the plain loop's"
    yield Row(measure, described(*crowded), crowded[1] / more, 2)

    short = rig.sample(rig.one_rank(rig.pinwatch(), "plain", ITERATIONS // 100))
    figures = (
        f"{ours.trace_bytes >> 10} KiB ({short.trace_bytes >> 10} KiB for 1/100 of the calls); "
        f"EZTrace {theirs.trace_bytes // MIB} MiB"
    )
    yield Row(
        "Trace bytes, against EZTrace's", figures, ours.trace_bytes / theirs.trace_bytes, 1 / 50
    )


def other_calls(rig: Rig) -> Iterator[Row]:
    alone, more = added(rig, "malloc", 10 * ITERATIONS)
    measure = "Time added to a small `malloc` and `free`, with requests pending"
    yield Row(measure, described(alone, more), more, 3, " ns")

    alone, more = added(rig, "large-malloc", ITERATIONS)
    measure = "Time added to a 64 KiB `malloc` and `free` that MPI never sees"
    yield Row(measure, described(alone, more), more, 50, " ns")

    alone, more = added(rig, "watched", ITERATIONS // 20)
    measure = "Time added to a 16 KiB transfer under the kernel monitor"
    yield Row(measure, described(alone, more), more / 1000, 2, " µs")

    sampled = added(rig, "watched", ITERATIONS // 20, env=NO_MONITOR)
    measure = "Per 16 KiB transfer with a page witness in place of the monitor"
    yield Row(measure, described(*sampled))
    measure = "Per buffer of 256 KiB that is mapped, sent and unmapped"
    yield Row(measure, described(*added(rig, "short-lived", 500)))
    yield Row(
        "Per call, traffic that never repeats", described(*added(rig, "irregular", ITERATIONS // 4))
    )
    for option, case, name in (
        ("--guard", "plain", "Per call with `--guard`, 8 bytes"),
        ("--guard", "watched", "Per transfer with `--guard`, 16 KiB"),
        ("--memory", "plain", "Per call with `--memory`"),
    ):
        yield Row(name, described(*added(rig, case, ITERATIONS // 40, option)))
    verified = added(rig, "plain", ITERATIONS // 20, "--verify")
    yield Row("Per call with `--verify`, 8 bytes", described(*verified))
    verified = added(rig, "watched", ITERATIONS // 100, "--verify")
    yield Row("Per transfer with `--verify`, 16 KiB", described(*verified))


def threads(rig: Rig) -> Iterator[Row]:
    one, two = (added(rig, case, ITERATIONS // 2) for case in ("one-thread", "two-threads"))
    measure = "Wall time added per call with two threads calling at once, against one"
    yield Row(measure, f"{described(*two)}, against {described(*one)}", two[1] / one[1], 2)
    freeing = added(rig, "freeing-threads", 10 * ITERATIONS)
    measure = "Wall time added to an 8 KiB `malloc` and `free`, in two threads at once"
    yield Row(measure, described(*freeing))


def allocations(rig: Rig) -> Iterator[Row]:
    extras.install("heaptrack")
    pinned, heap = (rig.deep.with_arguments(kind, "1000000") for kind in ("pinned", "heap"))
    times = [
        it.nanoseconds for it in rig.best(pinned, rig.pinwatch()(pinned), heap, heaptrack(heap))
    ]
    more, their_more = times[1] - times[0], times[3] - times[2]
    measure = "A pinned allocation under 32 frames, against heaptrack's allocation"
    yield Row(measure, f"{more:+.0f} ns; heaptrack {their_more:+.0f} ns", more / their_more, 1)


def footprint(rig: Rig) -> Iterator[Row]:
    tools = (untraced, rig.pinwatch())
    growth = []
    for case in ("plain", "irregular"):
        alone, ours = rig.best(*(rig.one_rank(tool, case, 1_000_000) for tool in tools), repeats=1)
        growth.append((ours.peak_bytes - alone.peak_bytes) / MIB)
    figures = "{:.1f} MiB on the plain loop, {:.1f} MiB once the ring has wrapped".format(*growth)
    yield Row("Resident memory added", figures, max(growth), 16, " MiB")

    alone, ours = rig.best(*(rig.one_rank(tool, "start", 0) for tool in tools), repeats=10)
    more = (ours.nanoseconds - alone.nanoseconds) / 1e6
    figures = (
        f"{more:+.1f} ms on {alone.nanoseconds / 1e6:.1f} ms of CPU time to the end of `MPI_Init`"
    )
    yield Row("Start-up added", figures, more, 20, " ms")
