"""Hazards that come from around the program: its limits, its kernel and other components."""

import pytest

from harness import routes
from harness.selection import selected_values
from harness.source import marked
from harness.surroundings import FORGOTTEN, FORKS, FORWARDED, broken_promise, forks, limited

pytestmark = pytest.mark.lab


def for_setups(*quick, full=()):
    """A setup is the function that makes a job, and its arguments."""
    setups = [
        pytest.param(setup, id="-".join(setup[1:]), marks=pytest.mark.full if setup in full else ())
        for setup in (*quick, *full)
    ]
    return pytest.mark.parametrize("setup", setups)


@pytest.fixture(scope="module")
def runs(request, lab, builder):
    setups = selected_values(request, "setup")
    return lab.run({setup: setup[0](lab, builder, *setup[1:]) for setup in setups})


@for_setups(full=[(forks, "mpich")])
def test_a_cache_that_empties_itself_at_a_fork_is_silent(runs, setup):
    assert "unprotected ok" in runs[setup].job.expect(0).stdout
    runs[setup].report().assert_silent()


@for_setups((forks, "openib"))
def test_a_fork_is_found_only_where_nothing_protects_the_pages(runs, setup):
    # The lab's kernel copies pinned pages whatever it is made to say, so the data is right.
    outcomes = [line.split()[1] for line in runs[setup].job.expect(0).stdout.splitlines()]
    assert outcomes == ["ok"] * 5
    (finding,) = runs[setup].report().findings
    assert (finding["rule"], finding["level"]) == ("fork-with-registrations", "likely")
    assert (finding["ranks"], finding["count"]) == ([0], 1)
    assert finding.event("fork").line == marked(FORKS, "fork")
    assert finding.event("registration").line == marked(FORKS, "send")
    assert finding.event("use").line == marked(FORKS, "send")


@for_setups(
    (limited, "mpich", "64 KiB"),
    (limited, "mpich", "8 MiB"),
    full=[(limited, "openib", "64 KiB"), (limited, "openib", "8 MiB")],
)
def test_a_low_limit_is_read_inside_the_rank(runs, setup):
    job, (finding,) = runs[setup].job, runs[setup].report().findings
    # Open MPI starts within 8 MiB, and then falls back on copying the message.
    assert (job.status == 0) == (setup[1:] == ("openib", "8 MiB")), job
    assert (finding["rule"], finding["level"]) == ("memlock-limit", "confirmed")
    assert finding["message"].endswith(f"limit of {setup[2]}")


@for_setups((limited, "mpich", "256 MiB"))
def test_a_limit_that_suffices_is_silent(runs, setup):
    assert runs[setup].job.expect(0).stdout == "large_message ok\n"
    runs[setup].report().assert_silent()


@for_setups((broken_promise, "mpich"))
def test_releases_that_nothing_forwards_are_blamed_on_a_library(runs, setup):
    cells, report = routes.parse_cells(runs[setup].job.expect(0).stdout), runs[setup].report()
    for case in FORWARDED:
        assert (cells[case].verdict, cells[case].findings_among(report.findings)) == ("ok", [])
    for case in FORGOTTEN:
        (finding,) = cells[case].findings_among(report.findings)
        assert (cells[case].verdict, finding["level"]) == ("CORRUPT", "confirmed")
        assert finding["rule"] == "stale-registration"
        assert finding["fault"].startswith("the program is correct. The bug is in the registration")
        assert "promised to forward" in finding["fault"]
