"""What a trace of one of the Python GPU framework programs must hold."""

from harness.pinwatch import Trace

FRAMEWORKS = ("torch", "cupy", "numba", "jax")
ELEMENTS = 1 << 20
BLOCK_BYTES = 4 * ELEMENTS


def assert_pinned_lifetime_on_each_rank(trace: Trace) -> None:
    events = trace.events("allocation", "registration", "free", "deregistration")
    events = [event for event in events if event.get("kind") != "device"]
    for rank in (0, 1):
        calls = [event for event in events if event["rank"] == rank and event["call"][:2] == "cu"]
        made = {
            event.address
            for event in calls
            if event["event"] in ("allocation", "registration") and event["length"] >= BLOCK_BYTES
        }
        ended = {event.address for event in calls if event["event"] in ("free", "deregistration")}
        assert made & ended, f"rank {rank} made {made} and ended {ended}"
