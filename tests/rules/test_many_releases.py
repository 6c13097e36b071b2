"""However many releases came before, a stale use is found, and a sound one is not blamed."""

import pytest

from harness.hazards import VERBS_PROGRAMS
from harness.process import Command
from harness.source import marked

SOURCE, CROWDED = VERBS_PROGRAMS / "many_releases.c", VERBS_PROGRAMS / "crowded_watches.c"
CONFIRMED = ("stale-registration", "confirmed")
MANY = 5000


@pytest.fixture(scope="module")
def mock_verbs(builder):
    return builder.library(VERBS_PROGRAMS / "mock_verbs.c")


@pytest.fixture(scope="module")
def record(pinwatch, standin, mock_verbs):
    program = standin.program(SOURCE, flags=[mock_verbs])

    def record(*, step, count, sent, last=None):
        """Releases `count` chunks from chunk 1 on, and then chunk `last`."""
        numbers = [1, step, count, sent, *([] if last is None else [last])]
        return pinwatch.record(program.with_arguments(*map(str, numbers)))

    return record


def assert_confirmed(recording, release_mark):
    report, sent = recording.report(), int(recording.job.stdout, 16)
    assert (report.verdicts, report.status) == ({CONFIRMED}, 1)
    (finding,) = report.findings
    assert finding.event("registration").line == marked(SOURCE, "registration")
    assert finding.event("use").address == sent
    release = finding.event("release")
    assert release.line == marked(SOURCE, release_mark)
    assert release.address <= sent < release.address + release["length"]


@pytest.mark.parametrize("count", [128, 129, MANY])
@pytest.mark.parametrize("which", ["first", "last"])
def test_one_of_many_adjacent_releases_is_confirmed(record, count, which):
    assert_confirmed(record(step=1, count=count, sent=1 if which == "first" else count), "purge")


@pytest.mark.parametrize("count", [64, 65, MANY])
def test_a_release_between_many_holes_is_confirmed(record, count):
    assert_confirmed(record(step=2, count=count, last=2, sent=2), "last")


@pytest.mark.parametrize("count", [64, 65, MANY])
def test_the_last_of_many_holes_is_confirmed(record, count):
    assert_confirmed(record(step=2, count=count, sent=2 * count - 1), "purge")


@pytest.mark.parametrize("count", [64, 65, MANY])
def test_a_chunk_that_stayed_between_many_holes_is_silent(record, count):
    record(step=2, count=count, sent=2).report().assert_silent()


@pytest.mark.parametrize("count", [128, 129, MANY])
def test_a_chunk_that_stayed_beyond_many_releases_is_silent(record, count):
    record(step=1, count=count, sent=count + 1).report().assert_silent()


@pytest.mark.parametrize("released", [4096, MANY])
def test_tracing_goes_on_when_an_evicted_witness_reveals_one_release_too_many(
    pinwatch, builder, mpich, mock_verbs, released
):
    program = Command([builder.program(CROWDED, mpi=mpich, flags=[mock_verbs]), str(released)])
    recording = pinwatch.record(mpich.launch(program, ranks=1))
    assert "pinwatch: warning" not in recording.job.stderr
    (finding,) = recording.report().findings
    assert (finding["rule"], finding["level"]) == CONFIRMED
    for role in ("registration", "release"):
        assert finding.event(role).line == marked(CROWDED, role)
