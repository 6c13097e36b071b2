"""Traces made on a real GPU still give their verdicts, on a machine that has none."""

import pytest

from harness import stored
from harness.frameworks import FRAMEWORKS, assert_pinned_lifetime_on_each_rank
from harness.memory import MemoryReport


def test_register_free_reuse_copy_is_confirmed(pinwatch, tmp_path):
    report = stored.unpack("registered", pinwatch, tmp_path).report()
    assert report.verdicts == {("stale-cuda-registration", "confirmed")}


def test_the_resize_pattern_is_likely_only_on_a_stack_that_misses_it(pinwatch, tmp_path):
    trace = stored.unpack("particles", pinwatch, tmp_path)
    assert trace.report().verdicts == {("stale-registration", "latent")}
    assert trace.report("--as", "openmpi-4.0.1").verdicts == {("stale-registration", "likely")}
    trace.report("--as", "openmpi-4.1").assert_silent()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_has_pinned_lifetimes_and_no_finding(pinwatch, tmp_path, framework):
    trace = stored.unpack(framework, pinwatch, tmp_path)
    assert_pinned_lifetime_on_each_rank(trace)
    trace.report().assert_silent()


def test_the_memory_of_a_real_driver_is_counted(pinwatch, tmp_path):
    report = MemoryReport(stored.unpack("registered", pinwatch, tmp_path))
    (process,) = report["processes"]
    assert process["pinned"] == process["device"] == {"peak": 1 << 20, "at_exit": 1 << 20}
    assert {site["call"] for site in report["sites"] if site["pinned"]["peak"]} == {
        "cuMemHostRegister"
    }
