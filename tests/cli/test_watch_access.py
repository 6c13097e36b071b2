"""How --watch-access is switched on, and what a report says that it did and did not cover."""

import pytest

from harness.denials import denied
from harness.hazards import VERIFY, outcomes
from harness.process import run
from harness.watching import (
    RULE,
    WATCH,
    assert_says_whether_it_had_watchpoints,
    built,
    kernel_gives_watchpoints,
    launched,
)

FIELDS = ("loads", "loads_in_part", "stores_only", "one_word", "unwatched", "copied")
NOTHING = dict.fromkeys(FIELDS, 0)
COUNTS = {
    "whole_pages": {"loads": 3, "copied": 3},
    "wide_edges": {"loads_in_part": 1, "copied": 1},
    "sent_pages": {"stores_only": 1, "copied": 1},
    "in_a_window": {"unwatched": 1},
    "blocking": {},
}


@pytest.fixture
def record(pinwatch, builder, mpich):
    """Records one case of coverage.c."""

    def record_case(case, settings, *denials):
        program = denied(builder, built(builder, mpich, "coverage.c"), *denials)
        recording = pinwatch.record(launched(mpich, program, "corrected", case).with_env(settings))
        assert outcomes(recording.job) == {case: "ok"}
        return recording

    return record_case


def counts_of_rank_0(report):
    return next(it["access_watch"] for it in report["processes"] if it["rank"] == 0)


@pytest.mark.parametrize(("options", "status"), [(["--watch-access"], 1), ([], 0)])
def test_the_option_switches_it_on(pinwatch, builder, mpich, tmp_path, options, status):
    job = launched(mpich, built(builder, mpich, "early.c"), "faulty", "in_a_loop")
    result = run(pinwatch.wrap(job, "run", *options), cwd=tmp_path).expect(status)
    assert (RULE in result.stdout + result.stderr) == bool(options)


@pytest.mark.parametrize("case", COUNTS)
def test_buffers_are_counted_by_how_they_were_watched(record, case):
    recording = record(case, WATCH)
    assert counts_of_rank_0(recording.report()) == NOTHING | COUNTS[case]
    text = " ".join(recording.analyze().expect(0).stdout.lower().split())
    assert ("not checked for stale registrations" in text) == ("copied" in COUNTS[case])


@pytest.mark.parametrize("denials", [(), ("perf_event_open",)], ids=["allowed", "denied"])
def test_small_buffers_beyond_the_watchpoints_are_watched_for_stores(record, builder, denials):
    has_watchpoints = kernel_gives_watchpoints(builder) and not denials
    report = record("six_words", WATCH, *denials).report()
    loads = 4 if has_watchpoints else 0
    expected = {"loads": loads, "stores_only": 6 - loads, "copied": 6}
    assert counts_of_rank_0(report) == NOTHING | expected
    assert_says_whether_it_had_watchpoints(report, has_watchpoints)


@pytest.mark.parametrize(
    ("case", "settings", "named"),
    [
        ("whole_pages", {}, ["--watch-access", "--verify"]),
        ("whole_pages", VERIFY, ["--watch-access"]),
        ("whole_pages", WATCH, ["--verify"]),
        ("whole_pages", WATCH | VERIFY, []),
        ("blocking", {}, []),
    ],
    ids=["plain", "verify", "watch", "both", "nothing-pending"],
)
def test_a_clean_report_ends_with_the_modes_that_would_add_to_it(record, case, settings, named):
    last_line = record(case, settings).analyze().expect(0).stdout.splitlines()[-1]
    assert [mode for mode in ("--watch-access", "--verify") if mode in last_line] == named
