"""A key means something only to the adapter that gave it. Here two adapters give the same one."""

import pytest

from harness.hazards import VERBS_PROGRAMS
from harness.source import marked

SOURCE = VERBS_PROGRAMS / "two_adapters.c"


@pytest.fixture(scope="module")
def report_of(pinwatch, standin, builder):
    program = standin.program(SOURCE, flags=[builder.library(VERBS_PROGRAMS / "mock_verbs.c")])
    return lambda steps: pinwatch.record(program.with_arguments(*steps.split())).report()


@pytest.mark.parametrize(
    "steps",
    [
        "register:0 replace register:1 send:1",
        "register:1 replace register:0 send:0",
        "register:0 deregister:0 replace register:1 send:1",
    ],
)
def test_a_fresh_key_is_not_blamed_for_the_other_adapters_stale_one(report_of, steps):
    report_of(steps).assert_silent()


@pytest.mark.parametrize(
    ("steps", "blamed"),
    [
        ("register:0 replace register:1 send:0", "register:0"),
        ("register:0 replace register:1 send:1 send:0", "register:0"),
        ("register:0 register:1 replace send:0", "register:0"),
        ("register:0 register:1 replace send:1", "register:1"),
        ("register:0 register:1 replace deregister:1 send:0", "register:0"),
    ],
)
def test_a_stale_key_is_confirmed_on_its_own_adapter(report_of, steps, blamed):
    (finding,) = report_of(steps).findings
    assert (finding["rule"], finding["level"]) == ("stale-registration", "confirmed")
    assert finding["count"] == 1
    assert finding.event("registration").line == marked(SOURCE, blamed)
    assert finding.event("release").line == marked(SOURCE, "release")
